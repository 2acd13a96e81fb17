version: 1
activations:
  - name: everything
    python: activations.py
    operations: [hopper_f16_rr_64x64, general_f64_16x16_compute_70]
  - name: leaky
    python: activations.py
    operations:
      - hopper_bf16_rc_128x256_2x1
      - thin_bf16_rr_64x16
      - reduce_bf16_narrow_sm_90a
      - triple_f32_128x128
      - dmma_f32_rr_32x64
      - narrow_s8_s8_64x64
      - grouped_bf16_rr_64x128
      - little_f16_4x4
