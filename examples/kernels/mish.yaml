version: 1
activations:
  - name: mish
    python: mish.py
    operations: [hopper_bf16_rc_128x128_2x1, hopper_bf16_rc_64x64]
