"""Makes the sample `arm`: python examples/robot_arm.py FOLDER

A simulated arm with three joints reaches for targets in a plane. Its network imitates a
Jacobian-transpose controller, and is exported with the names that Isaac Lab's exports have.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from sklearn.neural_network import MLPRegressor

JOINTS = ("shoulder", "elbow", "wrist")
LENGTHS = np.array([0.4, 0.35, 0.25])  # in metres
REST = np.array([0.3, 0.9, 0.6])  # the joints' angles, from which the policy's are measured
STEP_SECONDS, STEPS = 0.02, 50
FEATURES = [
    *(f"{joint}_{term}" for term in ("angle", "speed") for joint in JOINTS),
    *("target_x", "target_y"),
    *(f"last_{joint}" for joint in JOINTS),
]
TERMS = """\
joints: [shoulder, elbow, wrist]
observations:
  joint_pos_rel: {scale: [1, 1, 1]}
  joint_vel_rel: {scale: [1, 1, 1]}
  command: {scale: [1, 1]}
  last_action: {scale: [1, 1, 1]}
"""
GRAPH = """<ir_version: 9, opset_import: ["": 20]>
arm (float[1, 11] obs) => (float[1, 3] actions) {
    a0 = Gemm(obs, w0, b0) h0 = Tanh(a0)
    a1 = Gemm(h0, w1, b1) h1 = Tanh(a1)
    actions = Gemm(h1, w2, b2)
}"""


def links(angles):
    """Each link as a vector, [..., 3, 2]."""
    headings = np.cumsum(angles + REST, -1)
    return LENGTHS[:, None] * np.stack([np.cos(headings), np.sin(headings)], -1)


def controller(states):
    """Turns each joint so that the hand moves towards the target."""
    parts = links(states[:, :3])
    levers = np.cumsum(parts[:, ::-1], 1)[:, ::-1]  # from each joint to the hand
    gap = states[:, 6:8] - parts.sum(1)
    pulls = levers[..., 0] * gap[:, None, 1] - levers[..., 1] * gap[:, None, 0]
    return np.tanh(pulls * [4, 6, 10] - 0.1 * states[:, 3:6])


def train(rng, count=20_000):
    angles, goals = rng.uniform(-0.9, 0.9, (2, count, 3))
    speeds, last = rng.uniform(-3, 3, (count, 3)), rng.uniform(-1, 1, (count, 3))
    states = np.hstack([angles, speeds, links(goals).sum(1), last])
    network = MLPRegressor(
        hidden_layer_sizes=(32, 32), activation="tanh", learning_rate_init=0.01, random_state=0
    )
    return network.fit(states, controller(states))


def export(network, path):
    model = onnx.parser.parse_model(GRAPH)
    for layer, arrays in enumerate(zip(network.coefs_, network.intercepts_, strict=True)):
        for kind, array in zip("wb", arrays, strict=True):
            weights = onnx.numpy_helper.from_array(array.astype(np.float32), f"{kind}{layer}")
            model.graph.initializer.append(weights)
    onnx.save(model, path)


def record(network, rng, episodes, path, wiring=1):
    """`wiring` multiplies each observation on its way to the policy."""
    rows = []
    for episode in range(episodes):
        angles, goal = rng.uniform(-0.7, 0.7, (2, 3))
        speeds, action, target = np.zeros(3), np.zeros(3), links(goal).sum(0)
        for _ in range(STEPS):
            seen = np.round(np.hstack([angles, speeds, target, action]) * wiring, 4)
            action = network.predict(seen[None])[0]
            speeds = speeds + 0.3 * (3 * action - speeds) + rng.normal(0, 0.05, 3)
            angles = angles + STEP_SECONDS * speeds
            rows.append([episode, *seen, *action, -np.linalg.norm(links(angles).sum(0) - target)])
    header = ",".join(["episode", *FEATURES, *(f"action.{joint}" for joint in JOINTS), "reward"])
    np.savetxt(path, np.round(rows, 4), "%g", ",", header=header, comments="")


if __name__ == "__main__":
    folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    network = train(rng)
    export(network, folder / "policy.onnx")
    (folder / "deploy.yaml").write_text(TERMS)
    record(network, rng, 60, folder / "simulation.csv")
    in_degrees = np.where(np.array(FEATURES) == "elbow_speed", 180 / np.pi, 1)
    record(network, rng, 20, folder / "deployed.csv", in_degrees)
