"""From training rows to the evidence model's arrays. `procedure.learn` is the way in."""
