import t from 'tap'
import { encodeModel, floats } from '../../dist/src/artifacts/onnx/encode.js'
import { anyPorts, runCli, serve } from '../support/cli.js'
import { openApi } from '../support/control.js'
import { tempFolder } from '../support/files.js'
import { affine, identity } from '../support/graphs.js'

/** For each element type: JSON that must come back as it went, and values that must be rejected. */
const types = {
  float16: ['0.5,-65504,0.0999755859375,"NaN"', ['65520', '"x"']],
  float32: ['1.5,-3.4028234663852886e+38,"Infinity"', ['1e39', 'null', 'true']],
  float64: ['0.1,1.7976931348623157e+308,"-Infinity"', ['{}']],
  int8: ['-128,127', ['128', '1.5']],
  int16: ['-32768,32767', ['32768']],
  int32: ['-2147483648,2147483647', ['2147483648', '"NaN"']],
  int64: [
    '9007199254740993,-9223372036854775808,9223372036854775807,7',
    ['9223372036854775808', '1e17', '0.5'],
  ],
  uint8: ['0,255', ['300', '-1']],
  uint16: ['0,65535', ['65536']],
  uint32: ['0,4294967295', ['4294967296']],
  uint64: ['18446744073709551615,0', ['-1', '18446744073709551616']],
  bool: ['true,false', ['2', '"true"']],
  string: ['"h\u00e9 \ud83d\ude00","","12345678901234567890 NaN"', ['1', '"a\\u0000b"']],
}

const files = {
  'affine.onnx': affine(),
  'scalar.onnx': identity('int64', []),
  'pair.onnx': encodeModel({
    inputs: [
      ['a', 'float32', ['N', 2]],
      ['b', 'float32', ['N', 2]],
    ],
    outputs: [
      ['sum', 'float32', ['N', 2]],
      ['top', 'int64', ['N']],
    ],
    nodes: [
      ['Add', ['a', 'b'], ['sum']],
      ['ArgMax', ['sum'], ['top'], { axis: 1, keepdims: 0 }],
    ],
  }),
}
for (const type of Object.keys(types)) files[`${type}.onnx`] = identity(type)
const server = await serve(t, [...openApi, '--models', 'all'], { files })
const asJson = { headers: { 'content-type': 'application/json' } }

t.test('every element type makes the round trip exactly', async (t) => {
  for (const [type, [values]] of Object.entries(types)) {
    const { text } = await server.predict(type, `{"inputs":{"x":[[${values}]]}}`, asJson)
    t.equal(text, `{"outputs":{"y":[[${values}]]}}`, type)
  }
  t.equal(
    (await server.predict('scalar', '{"inputs": {"x": 9007199254740993}}')).text,
    '{"outputs":{"y":9007199254740993}}',
  )
})

t.test('a value that its type cannot hold is rejected, not wrapped or rounded', async (t) => {
  for (const [type, [, rejected]] of Object.entries(types)) {
    for (const value of rejected) {
      const response = await server.predict(type, `{"inputs":{"x":[[${value}]]}}`, asJson)
      t.match(
        response.body,
        { code: 400, message: new RegExp(`input "x" is .*; expected .*\\(${type}\\)`) },
        `${type} ${value}`,
      )
    }
  }
})

t.test("Python's bare NaN, and quoted numbers, are numbers", async (t) => {
  const { text } = await server.predict('float32', '{"inputs": [[NaN, -Infinity, "2.5"]]}', asJson)
  t.equal(text, '{"outputs":{"y":[["NaN","-Infinity",2.5]]}}')
})

t.test('JSON is understood however it is sent', async (t) => {
  const json = '{"inputs": {"x": [[1, 2, 3, 4]]}}'
  const form = (value) => {
    const data = new FormData()
    data.set('data', value)
    return data
  }
  const bodies = [
    [Buffer.from(json)],
    [Buffer.from(`\ufeff${json}\r\n`, 'utf16le')],
    [`\ufeff${json}`, 'application/json; charset=utf-8'],
    ...['text/plain', 'application/x-www-form-urlencoded', 'application/octet-stream', 'json'].map(
      (type) => [json, type],
    ),
    [new URLSearchParams({ data: json })],
    [form(json)],
    [form(new Blob([json], { type: 'application/json' }))],
  ]
  for (const [body, type] of bodies) {
    const response = await server.predict('affine', body, {
      method: 'PUT',
      headers: type && { 'content-type': type },
    })
    t.strictSame(response.body, { outputs: { y: [[3, 5, 7, 9]] } }, type ?? body.constructor.name)
  }
})

t.test('instances give predictions', async (t) => {
  t.strictSame(
    (await server.predict('affine', { instances: [[1, 2, 3, 4], { x: [0, 0, 0, 0] }] })).body,
    {
      predictions: [
        [3, 5, 7, 9],
        [1, 1, 1, 1],
      ],
    },
  )
  t.strictSame(
    (
      await server.predict('pair', {
        instances: [
          { a: [1, 2], b: [5, 0] },
          { b: [0, 1], a: [0, 0] },
        ],
      })
    ).body,
    {
      predictions: [
        { sum: [6, 2], top: 0 },
        { sum: [0, 1], top: 1 },
      ],
    },
  )
  t.strictSame((await server.predict('affine', { instances: [] })).body, { predictions: [] })
})

t.test('a wrong request is told what was expected', async (t) => {
  const cases = [
    [
      'affine',
      { inputs: { z: [[1, 2, 3, 4]] } },
      /no input "z". The model expects x \(float32 \[N, 4\]\)/,
    ],
    ['pair', { inputs: { a: [[1, 2]] } }, /"b" is missing/],
    ['pair', { inputs: [[1, 2]] }, /must be given by name/],
    ['affine', { inputs: { x: [[1, 2, 3]] } }, /has shape \[1, 3\]; expected \[N, 4\]/],
    ['affine', { inputs: { x: [1, 2, 3, 4] } }, /expected \[N, 4\]. Its first axis is missing/],
    ['affine', { inputs: { x: [[1, 2, 3, 4], [1]] } }, /ragged/],
    ['affine', { inputs: { x: [[1, 2, 3, [4]]] } }, /Value 3 of input "x" is \[ 4 \]/],
    ['affine', { x: [[1, 2, 3, 4]] }, /must be either \{"inputs"/],
    ['affine', '{"inputs": ', /not valid JSON/],
    ['affine', '', /empty/],
    ['affine', `{"inputs":${'['.repeat(33)}${']'.repeat(33)}}`, /nested more than 32 lists/],
  ]
  for (const [model, body, message] of cases) {
    t.match(
      (await server.predict(model, body)).body,
      { code: 400, type: 'BadRequestException', message },
      `${message}`,
    )
  }
})

t.test('a type that the binding lacks is rejected at load', async (t) => {
  const cwd = tempFolder(t, {
    'bfloat16.onnx': identity('bfloat16'),
    'uint4.onnx': encodeModel({
      opset: 21,
      inputs: [['x', 'uint4', ['N', 4]]],
      outputs: [['y', 'float32', ['N', 4]]],
      nodes: [['DequantizeLinear', ['x', 'scale'], ['y']]],
      weights: { scale: floats([], [1]) },
    }),
  })
  t.match(await runCli(['serve', 'bfloat16.onnx', ...anyPorts], { cwd }), {
    code: 1,
    stderr: /such as bfloat16. Export/,
  })
  t.match(await runCli(['serve', 'uint4.onnx', ...anyPorts], { cwd }), {
    code: 1,
    stderr: /"x" is a sequence, a map or a 4-bit tensor/,
  })
})
