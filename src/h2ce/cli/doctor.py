def doctor() -> None:
    """Show what this machine can run, and what to install."""
    from h2ce.cli.machine import findings

    for name, is_usable, detail in findings():
        print(f"{'yes' if is_usable else 'no':<4}{name:<22}{detail}", flush=True)
