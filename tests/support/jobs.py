"""The functions and graphs of the tests of jobs, as a user's module `work`."""

import json

WORK = """
import ctypes, atexit, os, signal, time
import numpy as np
import dflow as df

def of(function, **options):
    return df.FlowGraph([df.pyflow(function, **options)(df.FlowData())])

def same(item): return item
def upper(text): return text.upper()
def join(left, right, between="-"): return f"{left}{between}{right}"
def inverse(n): return 1 / int(n) if int(n) != 1 else 1

def noted(n):
    '''Notes each call. The file `faults` says what is to go wrong.'''
    n = int(n)
    with open("calls", "a") as calls:
        calls.write(f"{n}\\n")
    faults = dict(line.split() for line in open("faults")) if os.path.exists("faults") else {}
    fault = faults.get(str(n))
    if fault == "stall":
        time.sleep(60)
    if fault == "fail" or n % 100 == 13:
        raise ValueError(f"{n} is unlucky")
    return np.float32([n, 0.5])

def size(path): return int(open(path).read())

def thrice(n):
    for part in range(int(n) % 4):
        if part == 1:
            noted(n)
        yield [int(n), part]

def thrice_apart(): return of(thrice, run_on="process", replicas=2)
def thrice_within(): return of(of(thrice))
def thrice_checked():
    checked = df.FlowData(schema=df.TensorDesc(df.DT_INT64, []))
    return df.FlowGraph([df.pyflow(thrice)(checked)])
def thrice_beside():
    n = df.FlowData()
    return df.FlowGraph([df.pyflow(same)(n), df.pyflow(thrice)(n)])
def thrice_started():
    (graph := of(thrice)).start()
    return graph
def thrice_batched():
    batched = df.pyflow(same, batch=df.DynamicBatch(16))
    return df.FlowGraph([batched(df.pyflow(thrice)(df.FlowData()))])

@df.pyflow
class Model:
    def __init__(self): self.scale = 2
    def __call__(self, n): return self.scale * noted(n)

@df.pyflow
class Counter:
    def __init__(self): self.seen = []
    def __call__(self, n): return self.count(noted(n))
    def count(self, n):
        self.seen.append(n)
        return len(self.seen)

@df.pyflow(replicas=4)
class Client:
    session = None
    async def __call__(self, n):
        if self.session is None:
            self.session = object()
        return noted(n)
    @df.teardown
    async def close(self): self.session = None

class Recorder:
    def __call__(self, text): return text
    @df.teardown
    def close(self): raise OSError("cannot flush")

def recorder(**options):
    return df.FlowGraph([df.pyflow(Recorder, **options).fnode()(df.FlowData())])
def recorder_per_stream(): return recorder(per_stream=True)
def recorder_within(): return of(recorder_per_stream())
def recorder_apart(): return recorder(run_on="process")

@df.pyflow(run_on="process", max_restarts=None)
class Device:
    def __init__(self):
        if os.path.exists("outage"):
            raise OSError("no device")
    def __call__(self, n):
        if n == os.environ.get("OUTAGE_AT"):
            open("outage", "w").close()
            os._exit(1)
        return np.int16([int(n), 1])

def hasty(): return of(same, max_age=1e-9)
def hasty_within(): return of(hasty())

ROW = np.zeros(1, int)
def refill(n):
    ROW[0] = int(n)
    return {"rows": [ROW]}
def take_last(items): return items.pop()

def windows(): return df.FlowGraph([df.window(df.pyflow(noted)(df.FlowData()), 3)])
def gathered(): return df.FlowGraph([df.gather(df.chunk(df.FlowData(), 2))])
def chosen(): return of(same, choice_output=lambda text: text != "b")
def chunks(): return df.FlowGraph([df.chunk(df.FlowData(), 2)])
def scaled():
    scale = df.pyflow(lambda n, k: k * noted(n))
    return df.FlowGraph([scale(df.FlowData(), int(os.environ["K"]))])
def modelled():
    row = df.pyflow(lambda n: noted(n)[None])(df.FlowData())
    return df.FlowGraph([df.model("model.onnx")(row)])
def alone(): return df.FlowGraph([df.pyflow(upper)(df.FlowData())], workers=0)
def letters(text): yield from text

def fragile(text):
    if "poison" in text:
        os.kill(os.getpid(), signal.SIGKILL)
    return text

def crashing(): return of(fragile, run_on="process")
def crashing_batches(): return of(fragile, run_on="process", batch=df.DynamicBatch(8, 50))
def crashing_within(): return of(crashing())
def crashing_once(): return of(fragile, run_on="process", max_restarts=0)

def loud(text):
    print("from Python")
    os.write(1, b"from a descriptor\\n")
    ctypes.CDLL(None).puts(b"from C")
    atexit.register(print, "at exit")
    return text

def loud_worker(): return of(loud, run_on="process")
"""


def lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]
