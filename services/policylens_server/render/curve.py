def render_curve(curve, format):
    raise NotImplementedError
