# f32 on the 16-bit tensor cores: exactly as three bf16, or to 22 bits as two f16.
version: 1
operations:
  - name: ${method}_f32_${shape}
    for_each:
      methods:
        - &triple {method: triple, accuracy: full, type: bf16, parts: 3, scaled: false, run: 192}
        - &halves {method: halves, accuracy: fast, type: f16, parts: 2, scaled: true, run: 128}
      shapes:
        - {shape: 128x128_2x1, cluster: [2, 1], m_share: 128, n_share: 64}
        - {shape: 128x128_1x2, cluster: [1, 2], m_share: 64, n_share: 128}
        - {shape: 128x128, cluster: [1, 1], m_share: 128, n_share: 128}
    opcode: tensor_op
    layout: {a: row, b: column, d: row}
    precision: {a: f32, b: f32, accumulator: f32, d: f32}
    accuracy: $accuracy
    split: &split {type: $type, parts: $parts, scaled: $scaled}
    kernel: {python: ../kernels/parts.py, entry: parts, warps: 8, registers: 168, constants: {STAGES: 7, PARTS: $parts}}
    architectures: [sm_90a]
    schedule: stream-k
    tile: [128, 128, 64]
    ragged: true
    multiples: {n: 4}
    alignment: {a: 16, b: 16, c: 1, d: 16}
    limits: {m: 1000000000, n: 1000000000, k: 400000000, tiles: 100000000}
    tensor_maps:
      a: {box: [$m_share, 64], swizzle: 128}
      b: {box: [$n_share, 64], swizzle: 128}
    launch: {cluster: $cluster, dependent: true}
    arguments: [a.map, b.map, a.batches, b.batches, m, n, k, k.shift, d.view, epilogue, flags, cut]
    activations: [relu, gelu, gelu_tanh, silu, sigmoid]
    summation: $method
    cost: ${method}_${shape}

  - name: split_${method}_${order}${suffix}
    kind: split
    for_each:
      methods: [*triple, *halves]
      source: [{view: a.view, suffix: ""}, {view: a.planes, suffix: _planes}]
      order: [row, column]
    layout: {a: $order, d: row}
    precision: {a: f32, d: $type}
    split: *split
    kernel: {python: ../kernels/split.py, entry: split, warps: 8, constants: {PARTS: $parts}}
    architectures: [sm_90a]
    tile: [64, $run]
    ragged: true
    multiples: {n: $run}
    alignment: {a: 1, d: 16}
    launch: {grid: [tiles], dependent: true}
    arguments: [$view, d.view, flags, measuring, independent]
    cost: split_${method}
