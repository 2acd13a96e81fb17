# The last step of a parallel split of K. `d` lists the types that a product of its first may have.
version: 1
operations:
  - &reduce
    name: reduce_${type}_${size}_${target}
    kind: reduce
    for_each:
      types:
        - {type: f16, partial: f32, sums: f32, outputs: [f16, f32]}
        - {type: bf16, partial: f32, sums: f32, outputs: [bf16, f32]}
        - {type: f32, partial: f32, sums: f64, outputs: f32}
        - {type: f64, partial: f64, sums: f64, outputs: f64}
      shapes:
        - &narrow {size: narrow, target: sm_90a, dependent: true, tile: [1, 16, 32], summation: null}
        - {size: wide, target: sm_90a, dependent: true, tile: [4, 128, 1], summation: null}
        - &middle {size: middle, target: sm_90a, dependent: true, tile: [2, 64, 4], summation: four_sums}
        - &portable {size: middle, target: compute_70, dependent: false, tile: [2, 64, 4], summation: four_sums}
    layout: {a: row, d: any}
    precision: {a: $partial, accumulator: $sums, d: $outputs}
    kernel: {python: ../kernels/reduce.py, entry: reduce, warps: 4}
    architectures: [$target]
    tile: $tile
    ragged: true
    alignment: {a: 16, c: 1, d: 1}
    launch: {grid: [tiles], dependent: $dependent}
    arguments: [a.view, d.planes, a.batches, epilogue]
    activations: [relu, gelu, gelu_tanh, silu, sigmoid]
    summation: $summation
    cost: reduce_${size}_${target}

  # For the narrow types and quantised weights.
  - <<: *reduce
    name: reduce_scaled_${sums}_${size}_${target}
    for_each:
      types:
        - {partial: s32, sums: s32, outputs: [s32, s8, u8, f16, bf16, f32]}
        - {partial: f32, sums: f32, outputs: [bf16, f16, f32, e4m3, e5m2]}
      shapes: [*narrow, *middle, *portable]
    arguments: [a.view, d.view, a.batches, scaled_epilogue]
    cost: reduce_scaled_${size}_${target}

  - <<: *reduce
    name: reduce_wrapping_${type}_${target}
    for_each: {type: [s32, s64], shapes: [*middle, *portable]}
    precision: {a: $type, accumulator: $type, d: $type}
    kernel: {python: ../kernels/reduce.py, entry: reduce, warps: 4, constants: {epilogue: null}}
    arguments: [a.view, d.view, a.batches]
    activations: []
