"""Writes three versions of a controller for Gymnasium's Pendulum, and a trace of the first.

    python examples/pendulum_versions.py

Each swings the pendulum up and then holds it there. They differ in how hard they dare to swing.
"""

import gymnasium
import onnx
import onnx.parser
import onnxruntime

import policylens

CONTROLLER = """
<ir_version: 9, opset_import: ["": 20]>
swing (float[n,3] state) => (float[n,1] torque)
    <float[3,1] hold = {0, -10, -2}, float upright = {0.85}, float one = {1}, float half = {0.5},
     float gravity = {15}, float low = {-2}, float high = {2}, float effort = {EFFORT}>
{
    cos, sin, spin = Split<axis=1, num_outputs=3>(state)
    drop = Sub(one, cos)
    wanted = Mul(drop, gravity)
    square = Mul(spin, spin)
    kinetic = Mul(square, half)
    lacking = Sub(wanted, kinetic)
    push = Mul(spin, lacking)
    way = Tanh(push)
    swinging = Mul(way, effort)
    holding = MatMul(state, hold)
    near_top = Greater(cos, upright)
    wish = Where(near_top, holding, swinging)
    torque = Clip(wish, low, high)
}
"""

if __name__ == "__main__":
    for name, effort in {"current": "1.3", "better": "2.0", "worse": "0.7"}.items():
        onnx.save(onnx.parser.parse_model(CONTROLLER.replace("EFFORT", effort)), f"{name}.onnx")
    session = onnxruntime.InferenceSession("current.onnx")
    names = {"feature_names": ["cos", "sin", "spin (rad/s)"], "action_names": ["torque (N·m)"]}
    with policylens.Recorder(gymnasium.make("Pendulum-v1"), "pendulum.csv", **names) as env:
        for seed in range(40):
            state, ended = env.reset(seed=seed)[0], False
            while not ended:
                state, _, _, ended, _ = env.step(session.run(None, {"state": state[None]})[0][0])
