"""Configs that train in seconds."""

import yaml

from policylens_server.configs.library import built_in, check_config


def tiny_config(architecture="sparse", steps=64, **changes):
    """Pong's config. A section in `changes` is merged into the one that it names."""
    settings = built_in("pong").model_dump(mode="json") | {"steps": steps}
    settings["network"] |= {
        "architecture": architecture,
        "policy_width": 16,
        "encoder_width": 16,
        "history": None,
        "wavelengths": None,
    }
    settings["guidance"] |= {"frames": 8, "warm_up": 5, "batches": 1}
    settings["ppo"] |= {"environments": 2, "horizon": 8, "minibatches": 2, "epochs": 1}
    settings["ppo"]["optimiser"] = "adam"  # the default
    for name, change in changes.items():
        settings[name] = settings[name] | change if isinstance(change, dict) else change
    return check_config(settings)


def tiny_yaml(*arguments, **changes):
    return yaml.safe_dump(tiny_config(*arguments, **changes).model_dump(mode="json"))
