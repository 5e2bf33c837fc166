"""Asks the simulated NPU how two real models would fare at each precision.

    python docs/examples/npu_check.py                      both models
    python docs/examples/npu_check.py digits --profile edge-npu
    python docs/examples/npu_check.py minilm --folder DIR  with onnx/model.onnx and tokenizer.json
    python docs/examples/npu_check.py minilm --tune OUT    mends int8, and exports it as OUT

The digits classifier needs scikit-learn. MiniLM needs tokenizers, and huggingface_hub to download
it (90 MB). Latency and memory are modelled from the profile, not measured on a chip.
"""

import argparse
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from dflow.device import DeviceError, create_context

PRECISIONS = ["float32", "float16", "w8a16", "int8", "w4a16"]
MINILM = "Xenova/all-MiniLM-L6-v2"
TOKENS = 32
GOAL = 0.995  # for tuning: a margin above the cosine of 0.99 that other sentences must keep

CALIBRATION_TEXT = [
    "The ferry leaves at seven, unless the fog is too thick.",
    "How do I reset the router?",
    "She sold her flat and moved to a village in the hills.",
    "Battery low.",
    "Interest rates rose by half a point in the third quarter of 2019.",
    "Stir the onions until they are soft, then add the rice and a glass of wine.",
    "The goalkeeper was sent off after only twelve minutes!",
    "A prime number has exactly two divisors.",
    "Please send me the invoice again; the first copy never arrived.",
    "Owls can turn their heads much further than we can.",
    "Turn left at the second traffic light.",
    "The patient has had a fever and a dry cough since Monday.",
    "Who wrote this song?",
    "The compiler rejects the program because a variable is used before it is set.",
    "Heavy snow closed the mountain pass for three days.",
    "Thanks, that was very kind of you.",
]
HELD_OUT_TEXT = [
    "The train to the coast is running twenty minutes late.",
    "My laptop will not connect to the printer.",
    "Bake the loaf until the crust is dark and sounds hollow.",
    "Whales sing to one another across whole oceans.",
    "Is the museum open on Sundays?",
    "The company expects its profits to fall next year.",
    "He hurt his knee while running downhill.",
    "Good night.",
]


def digits():
    """A perceptron trained on scikit-learn's digits, scored on images that it has not seen."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split
    from sklearn.neural_network import MLPClassifier

    images, labels = load_digits(return_X_y=True)
    train, test, train_labels, test_labels = train_test_split(
        (images / 16).astype(np.float32), labels, test_size=0.3, random_state=0, stratify=labels
    )
    trained = MLPClassifier((64, 32), learning_rate_init=0.01, random_state=0)
    trained.fit(train, train_labels)

    nodes, weights, last = [], [], "pixels"
    layers = zip(trained.coefs_, trained.intercepts_, ("Relu", "Relu", "Softmax"), strict=True)
    for number, (weight, bias, activation) in enumerate(layers, 1):
        name = f"dense{number}"
        parameters = [f"{name}.weight", f"{name}.bias"]
        weights += map(numpy_helper.from_array, (weight, bias), parameters)
        nodes.append(helper.make_node("Gemm", [last, *parameters], [name]))
        last = "probabilities" if activation == "Softmax" else f"relu{number}"
        nodes.append(helper.make_node(activation, [name], [last]))
    source = helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["batch", 64])
    result = helper.make_tensor_value_info(last, TensorProto.FLOAT, ["batch", 10])
    graph = helper.make_graph(nodes, "digits", [source], [result], weights)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])

    def accuracy(compiled):
        return np.mean(compiled.run(test)[0].argmax(axis=1) == test_labels)

    samples = [{"pixels": image[None]} for image in test[:100]]
    return model.SerializeToString(), [{"pixels": train}], samples, accuracy


def minilm(folder):
    """A sentence encoder, scored by how far its vectors turn away from those of float32."""
    from tokenizers import Tokenizer

    from dflow.models import Model

    def find(name):
        if folder:
            return Path(folder, name)
        from huggingface_hub import hf_hub_download

        return hf_hub_download(MINILM, name)

    path = find("onnx/model.onnx")
    exact = Model(path)
    tokenizer = Tokenizer.from_file(str(find("tokenizer.json")))
    if hasattr(tokenizer, "compile"):  # from tokenizers 1 on
        tokenizer = tokenizer.compile()

    def sample(text):
        """Padded with zeros to one length, as an NPU wants it."""
        tokens = tokenizer.encode(text).ids[:TOKENS]
        ids = np.zeros((1, TOKENS), np.int64)
        ids[0, : len(tokens)] = tokens
        return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}

    def embed(model, inputs):
        hidden = model.run(*(inputs[port.name] for port in model.inputs))[0]
        vector = hidden[inputs["attention_mask"] == 1].mean(axis=0)
        return vector / np.linalg.norm(vector)

    samples = [sample(text) for text in HELD_OUT_TEXT]

    def cosine(compiled, on=samples):
        return np.mean([embed(compiled, inputs) @ embed(exact, inputs) for inputs in on])

    return path, [sample(text) for text in CALIBRATION_TEXT], samples, cosine


def check(title, measure, profile, model, calibration, samples, score):
    """Print a row for each precision, and then the report for int8."""
    print(f"{title} on the simulated profile {profile!r}")
    print(f"precision  {measure}  on the CPU  memory (modelled)  latency (modelled)")
    reports = {}
    for precision in PRECISIONS:
        with create_context(device_profile=profile) as context:
            try:
                compiled = context.compile(model, precision, calibration)
            except DeviceError as error:
                print(f"{precision:9}  {error}")
                continue
            report = reports[precision] = compiled.report(samples)
            on_cpu = sum(operator.place == "cpu" for operator in report.operators)
            print(
                f"{precision:9}  {score(compiled):{len(measure)}.4f}  {on_cpu:10}  "
                f"{report.memory.modelled_total_bytes / 1024:13,.0f} KiB  "
                f"{report.latency.modelled_seconds * 1000:15.3f} ms"
            )
    if "int8" in reports:
        print(f"\n{reports['int8']}\n")


def repair(profile, output, model, calibration, samples, score):
    """Tune on the calibration data, and score the result and its export on other data."""
    from dflow.models import Model

    first, second = calibration[::2], calibration[1::2]
    with create_context(device_profile=profile) as context:
        tuned = context.tune(model, first, second, metric=lambda mix: score(mix, second) >= GOAL)
        tuned.export(output)
        report = tuned.report(samples)
        print(report)
        print(f"\n{len(tuned.overrides)} of {len(report.layers)} layers are not {tuned.precision}")
        print(f"tuned     {score(tuned):.4f}")
        print(f"exported  {score(Model(output)):.4f}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", nargs="?", choices=["digits", "minilm"], help="default: both")
    parser.add_argument("--profile", default="default", help="a shipped profile, or a JSON file")
    parser.add_argument("--folder", help=f"a local copy of {MINILM}")
    parser.add_argument("--tune", metavar="OUT", help="tune MiniLM, and write it to this file")
    options = parser.parse_args()
    if options.tune:
        repair(options.profile, options.tune, *minilm(options.folder))
        return
    if options.model != "minilm":
        check("Digits", "held-out accuracy", options.profile, *digits())
    if options.model != "digits":
        check("MiniLM", "cosine with float32", options.profile, *minilm(options.folder))


if __name__ == "__main__":
    main()
