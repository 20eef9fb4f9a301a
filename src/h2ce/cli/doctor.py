def doctor() -> None:
    """Say which engines, GPUs and Triton this machine can use, and how to add the rest."""
    from h2ce.cli.machine import findings

    for name, is_usable, detail in findings():
        print(f"{'yes' if is_usable else 'no':<4}{name:<22}{detail}", flush=True)
