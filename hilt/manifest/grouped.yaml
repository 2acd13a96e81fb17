# Many products in one launch: the rows of A in groups, or the members of a list.
version: 1
operations:
  - &grouped
    name: grouped_${type}_${layout}_${shape}
    for_each:
      type: &types [f16, bf16]
      layouts:
        - &rr {layout: rr, a: row, b: row, a_box: $m, b_box: 64}
        - &rc {layout: rc, a: row, b: column, a_box: $m, b_box: $n}
      shapes:
        - &t128x256 {m: 128, n: 256, stages: 4, shape: 128x256}
        - &t64x128 {m: 64, n: 128, stages: 8, shape: 64x128}
    opcode: tensor_op
    layout: {a: $a, b: $b, d: row}
    precision: {a: $type, b: $type, accumulator: f32, d: [$type, f32]}
    kernel: &kernel
      python: ../kernels/grouped.py
      entry: grouped
      warps: 8
      registers: 168
      constants: {STAGES: $stages, table: null, a_scales: null, b_scales: null}
    architectures: [sm_90a]
    schedule: grouped
    tile: [$m, $n, 64]
    ragged: true
    alignment: {a: 16, b: 16, c: 1, d: 1}
    limits: {m: 1000000000, n: 1000000000, k: 1000000000, tiles: 100000000}
    tensor_maps:
      a: {box: [$a_box, 64], swizzle: 128}
      b: {box: [$b_box, 64], swizzle: 128}
    launch: {dependent: true}
    arguments: [a.map, b.map, m, n, k, d.view, epilogue, a.batches, b.batches, groups]
    activations: [relu, gelu, gelu_tanh, silu, sigmoid]
    summation: wgmma
    cost: grouped_${shape}

  - &float8
    <<: *grouped
    name: grouped_${a}_${b}_${shape}
    for_each:
      types: [{a: e4m3, b: e4m3}]
      shapes:
        - &t128x128 {m: 128, n: 128, stages: 6, shape: 128x128}
        - *t128x256
        - *t64x128
    layout: {a: row, b: column, d: row}
    precision: {a: $a, b: $b, accumulator: f32, d: [bf16, f16, f32, e4m3, e5m2]}
    kernel: {<<: *kernel, constants: {STAGES: $stages, table: null}}
    tile: [$m, $n, 128]
    tensor_maps:
      a: {box: [$m, 128], swizzle: 128}
      b: {box: [$n, 128], swizzle: 128}
    arguments: [a.map, b.map, m, n, k, d.view, scaled_epilogue, a.scales, b.scales, a.batches, b.batches, groups]
    scale_lines: {b: 128}
    summation: promoted

  - <<: *float8
    for_each:
      types: [{a: e5m2, b: e4m3}, {a: e4m3, b: e5m2}, {a: e5m2, b: e5m2}]
      shapes: [*t128x128]

  # A row of the table has the arguments in this order.
  - <<: *grouped
    name: listed_${type}_${layout}_${shape}
    for_each:
      type: *types
      layouts:
        - *rr
        - *rc
        - {layout: cr, a: column, b: row, a_box: 64, b_box: 64}
        - {layout: cc, a: column, b: column, a_box: 64, b_box: $n}
      shapes: [*t128x128]
    kernel: {<<: *kernel, constants: {STAGES: $stages, offsets: null, a_scales: null, b_scales: null}}
    schedule: listed
    limits: &member {m: 1000000000, n: 1000000000, k: 1000000000, batch: 1, tiles: 30000}
    arguments: [a.map, b.map, m, n, k, d.view, epilogue, a.batches, b.batches, members]

  - <<: *float8
    name: listed_${a}_${b}_${shape}
    for_each: {a: [e4m3, e5m2], b: [e4m3, e5m2], shapes: [*t128x128]}
    kernel: {<<: *kernel, constants: {STAGES: $stages, offsets: null}}
    schedule: listed
    limits: *member
    arguments: [a.map, b.map, m, n, k, d.view, scaled_epilogue, a.scales, b.scales, a.batches, b.batches, members]
