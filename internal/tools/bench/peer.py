"""Runs a model of `worker bench` with its own library, on one thread.

Like the benchmark's other processes, it reads its settings as a line of JSON, prints a report
when it is ready, and prints another and ends when its input is closed.
"""
import json
import os
import socket
import sys
import threading
import time
from urllib.parse import urlsplit

# The libraries read these as they load.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
    os.environ[variable] = "1"

import numpy as np

# Each model's function returns its library's name, the batch sizes to try, and
# predict(rows, state), which returns a list of outputs and the next state. The first state is None.


def onnx_session(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return "ONNX Runtime " + onnxruntime.__version__, session


def dense():
    library, session = onnx_session("dense.onnx")
    return library, (64, 256, 1024, 4096), lambda rows, _: (session.run(["prediction"], {"x": rows}), None)


def silero():
    library, session = onnx_session("silero_vad.onnx")
    rate = np.array(16000, np.int64)

    def predict(rows, state):
        if state is None:
            state = np.zeros((2, len(rows), 128), np.float32)
        output, state = session.run(["output", "stateN"], {"input": rows, "state": state, "sr": rate})
        return [output], state

    return library, (10, 25, 50, 100), predict  # a batch can hold only one chunk of each key


def trees():
    import xgboost

    if not os.path.exists("trees.json"):
        random = np.random.default_rng(1)
        x = random.standard_normal((50_000, 30), np.float32)
        # Every feature matters, and with another, so the trees find splits down to their last level.
        signal = np.sin(2 * x + np.roll(x, 1, axis=1)).sum(axis=1) + (x * np.roll(x, 7, axis=1)).sum(axis=1) / 2
        labels = signal + random.standard_normal(len(x)) > 0
        settings = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.1, "max_bin": 32, "min_child_weight": 0, "nthread": 1}
        xgboost.train(settings, xgboost.DMatrix(x, labels), 300).save_model("trees.json")
    booster = xgboost.Booster({"nthread": 1}, model_file="trees.json")

    def predict(rows, _):
        return [booster.inplace_predict(rows, validate_features=False)], None

    return "XGBoost " + xgboost.__version__, (256, 1024, 4096, 16384), predict


def search():
    import faiss

    table = np.load("vectors.npy")
    index = faiss.IndexFlatIP(table.shape[1])
    index.add(table)
    return "Faiss " + faiss.__version__, (64, 256, 1024, 4096), lambda rows, _: (index.search(rows, 10)[::-1], None)


class Peer:
    def __init__(self, spec):
        self.url, self.spec = urlsplit(spec["URL"]), spec["Peer"]
        models = {"dense": dense, "silero": silero, "trees": trees, "search": search}
        self.library, self.batches, self.predict = models[self.spec["Model"]]()
        with open(self.spec["Model"] + ".cases") as file:
            self.cases = json.load(file)

    def run(self, batch, more):
        """Predicts records in order while more(count) holds. Returns a row of results for each, and the CPU time."""
        inputs, period, keys = np.array(self.cases["Inputs"], np.float32), self.cases["Period"], self.spec["Keys"]
        rows = np.resize(inputs, (len(inputs) + batch, inputs.shape[1]))  # any batch is a slice of these
        self.predict(rows[:batch], None)  # the first call at a size allocates
        results, states, count, began = [], {}, 0, time.process_time()
        while count == 0 or more(count):
            first, key = count % len(inputs), keys and count // period * keys + count % keys
            outputs, states[key] = self.predict(rows[first : first + batch], states.get(key))
            results.append(outputs)
            count += batch
        took = time.process_time() - began
        return np.vstack([np.column_stack(outputs) for outputs in results]), took

    def answer(self):
        period = self.cases["Period"]
        results, _ = self.run(self.batches[-1], lambda count: count < period)
        report(Answers=results[:period].tolist())

    def measure(self):
        costs = {}
        for batch in self.batches:
            end = time.monotonic() + self.spec["Seconds"]
            results, took = self.run(batch, lambda _: time.monotonic() < end)
            if not np.abs(results - np.resize(self.cases["Answers"], results.shape)).max() <= self.spec["Tolerance"]:
                sys.exit(f"{self.library} gave a wrong result in batches of {batch}")
            costs[batch] = took / len(results)
        best = min(costs, key=costs.get)
        report(CPUSeconds=costs[best], Note=f"{self.library} did best in batches of {best}")

    def serve(self):
        """Answers each message with a call of its own. It speaks the NATS protocol itself, which costs less than a client library."""
        import msgpack

        connection = socket.create_connection((self.url.hostname, self.url.port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(b'CONNECT {"verbose":false}\r\nSUB model.in 1\r\nPING\r\n')
        pack, field, states, unread = msgpack.Packer(use_single_float=True).pack, self.spec["Field"], {}, b""

        def handle(payload):
            record = msgpack.unpackb(payload)
            key = record.get("key")
            outputs, states[key] = self.predict(np.array([record[field]], np.float32), states.get(key))
            if len(outputs) == 1:
                return pack({"prediction": outputs[0].item()})
            return pack({"indexes": outputs[0][0].tolist(), "scores": outputs[1][0].tolist()})

        while received := connection.recv(1 << 16):  # all that one read brings is answered with one write
            unread, start, replies = unread + received, 0, []
            while (end := unread.find(b"\r\n", start)) >= 0:
                words, after = unread[start:end].split(), end + 2
                if words[0] == b"MSG":
                    after += int(words[-1]) + 2
                    if after > len(unread):
                        break
                    result = handle(unread[end + 2 : after - 2])
                    replies.append(b"PUB model.out %d\r\n%b\r\n" % (len(result), result))
                elif words[0] == b"PING":
                    replies.append(b"PONG\r\n")
                elif words[0] == b"PONG":  # so the server has the subscription
                    report()
                elif words[0] == b"-ERR":
                    sys.exit(unread[start:end].decode())
                start = after
            unread = unread[start:]
            if replies:
                connection.sendall(b"".join(replies))
        sys.exit("the server closed the connection")


def report(**fields):
    print(json.dumps({"Peer": fields}), flush=True)


def end_with_input():
    while os.read(sys.stdin.fileno(), 1):  # sys.stdin's lock would abort an exit with an error
        pass
    try:
        report()
    finally:
        os._exit(0)


def main():
    spec = json.loads(sys.stdin.readline())
    os.chdir(spec["Dir"])
    ending = threading.Thread(target=end_with_input, daemon=True)
    ending.start()
    roles = {"library's answers": Peer.answer, "bare library": Peer.measure, "library worker": Peer.serve}
    roles[spec["Role"]](Peer(spec))
    ending.join()


main()
