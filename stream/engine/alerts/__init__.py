"""Alert policies, rules and silence alerts, and the calibration check of the model that they rely on."""
