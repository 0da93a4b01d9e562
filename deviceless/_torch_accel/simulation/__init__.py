"""Presets and reports of the PIM simulators, which an unchanged script needs without the device."""
