# A large matrix against one of up to 128 rows or columns. The planner turns the product so that those are n.
version: 1
operations:
  - &thin
    name: thin_${type}_${layout}_64x${n}
    for_each:
      type: [f16, bf16]
      # A block keeps under half of the shared memory. Unless K is contiguous, B takes at least 64 lines of a stage.
      layouts:
        - {layout: rr, a: row, b: row, b_box: 64, stages: $wide_stages}
        - {layout: rc, a: row, b: column, b_box: $n, stages: $narrow_stages}
        - {layout: cr, a: column, b: row, b_box: 64, stages: $wide_stages}
        - {layout: cc, a: column, b: column, b_box: $n, stages: $narrow_stages}
      shapes:
        - {n: 16, narrow_stages: 11, wide_stages: 6}
        - {n: 32, narrow_stages: 9, wide_stages: 6}
        - {n: 64, narrow_stages: 6, wide_stages: 6}
        - {n: 128, narrow_stages: 4, wide_stages: 4}
    opcode: tensor_op
    layout: {a: $a, b: $b, d: any}
    precision: {a: $type, b: $type, accumulator: f32, d: [$type, f32]}
    kernel: &kernel
      python: ../kernels/thin.py
      entry: thin
      warps: 8
      registers: 128
      constants: &constants {STAGES: $stages, a_scales: null, b_scales: null}
    architectures: [sm_90a]
    schedule: split-k
    tile: [64, $n, 64]
    ragged: true
    alignment: {a: 16, b: 16, c: 1, d: 1}
    limits: {m: 1000000000, n: 1000000000, k: 1000000000}
    tensor_maps:
      a: {box: [64, 64], swizzle: 128, shrinks: true}
      b: {box: [$b_box, 64], swizzle: 128, shrinks: true}
    launch: {grid: [tiles], dependent: true}
    arguments: [a.map, b.map, a.batches, b.batches, k, k.shift, d.view, epilogue, edge]
    activations: [relu, gelu, gelu_tanh, silu, sigmoid]
    summation: wgmma
    cost: thin_64x${n}

  # f32 is split into three bf16 inside the kernel. Unless K is contiguous, B takes at least 32 lines of a stage.
  # It takes no `edge`: its method depends on all of a tile's values, so tiles that overlap could disagree.
  - <<: *thin
    name: thin_f32_${layout}_64x${n}
    for_each:
      layouts:
        - {layout: rr, a: row, b: row, a_box: 64, b_box: 32, stages: $wide_stages}
        - {layout: rc, a: row, b: column, a_box: 64, b_box: $n, stages: $narrow_stages}
        - {layout: cr, a: column, b: row, a_box: 32, b_box: 32, stages: $wide_stages}
        - {layout: cc, a: column, b: column, a_box: 32, b_box: $n, stages: $narrow_stages}
      shapes:
        - {n: 16, narrow_stages: 10, wide_stages: 8}
        - {n: 32, narrow_stages: 6, wide_stages: 6}
    precision: {a: f32, b: f32, accumulator: f32, d: f32}
    kernel: {<<: *kernel, constants: {<<: *constants, edge: null}}
    tile: [64, $n, 32]
    tensor_maps:
      a: {box: [$a_box, 32], swizzle: 128}
      b: {box: [$b_box, 32], swizzle: 128}
    arguments: [a.map, b.map, a.batches, b.batches, k, k.shift, d.view, epilogue]
    summation: null
    cost: thin_f32_64x${n}
