// The kinds of body that clients send, each with a model that costs next to nothing.
import sharp from 'sharp'
import { encodeModel, floats } from '../src/artifacts/onnx/encode.js'
import { noise } from './models.js'

export interface BodyKind {
  readonly description: string
  readonly contentType: string
  readonly model: {
    readonly handler: string
    readonly files: Readonly<Record<string, string | Uint8Array>>
  }
  /** `scale` times the usual size. */
  make(scale: number): Buffer | Promise<Buffer>
}

function echo(type: 'float32' | 'int64'): BodyKind['model'] {
  const onnx = encodeModel({
    inputs: [['x', type, ['N', 'M']]],
    outputs: [['y', type, ['N', 'M']]],
    nodes: [['Identity', ['x'], ['y']]],
  })
  return { handler: 'tensor', files: { 'model.onnx': onnx } }
}

const classifier: BodyKind['model'] = {
  handler: 'image_classifier',
  files: {
    'model.onnx': encodeModel({
      inputs: [['x', 'float32', ['N', 3, 224, 224]]],
      outputs: [['y', 'float32', ['N', 3, 1, 1]]],
      nodes: [['GlobalAveragePool', ['x'], ['y']]],
    }),
  },
}

const embedder: BodyKind['model'] = {
  handler: 'text_embedding',
  files: {
    'model-config.yaml': 'handler: {truncate: true}',
    'model.onnx': encodeModel({
      inputs: [['input_ids', 'int64', ['N', 'L']]],
      outputs: [['last_hidden_state', 'float32', ['N', 'L', 4]]],
      nodes: [['Gather', ['table', 'input_ids'], ['last_hidden_state']]],
      weights: { table: floats([3, 4], noise(12, 1)) },
    }),
    'tokenizer.json': JSON.stringify({
      added_tokens: [],
      normalizer: { type: 'BertNormalizer' },
      pre_tokenizer: { type: 'BertPreTokenizer' },
      post_processor: null,
      decoder: null,
      model: {
        type: 'WordPiece',
        unk_token: '[UNK]',
        continuing_subword_prefix: '##',
        vocab: { '[UNK]': 0, good: 1, cafe: 2 },
      },
    }),
  },
}

/** Rows of 224 values. An image of 224 x 224 has 672 of them. */
function tensorJson(rows: number, write: (value: number) => string): string {
  const row = `[${Array.from(noise(224, 1), write).join(',')}]`
  return `{"inputs":[${Array(rows).fill(row).join(',')}]}`
}

function photograph(scale: number): Promise<Buffer> {
  const side = Math.round(1000 * Math.sqrt(scale))
  const pixels = Uint8Array.from(noise(side * side * 3, 1), (value) => 128 + 24 * value)
  return sharp(pixels, { raw: { width: side, height: side, channels: 3 } })
    .jpeg()
    .toBuffer()
}

function multipart(parts: readonly (readonly [name: string, content: string | Buffer])[]): Buffer {
  const pieces = parts.flatMap(([name, content]) => [
    `--edge\r\nContent-Disposition: form-data; name="${name}"\r\n\r\n`,
    content,
    '\r\n',
  ])
  return Buffer.concat([...pieces, '--edge--\r\n'].map((piece) => Buffer.from(piece)))
}

const decimals = (value: number): string => value.toFixed(4)
const sentence = 'A good café is hard to find. '
const json = 'application/json'
const multipartType = 'multipart/form-data; boundary=edge'

export const bodyKinds: readonly BodyKind[] = [
  {
    description: 'JSON tensor, float32, echoed',
    contentType: json,
    model: echo('float32'),
    make: (scale) => Buffer.from(tensorJson(672 * scale, decimals)),
  },
  {
    description: 'JSON tensor, 19-digit int64, echoed',
    contentType: json,
    model: echo('int64'),
    make: (scale) =>
      Buffer.from(
        tensorJson(100 * scale, (value) => `${2n ** 62n + BigInt(Math.round(value * 1e9))}`),
      ),
  },
  {
    description: 'JSON tensor in a URL-encoded form, echoed',
    contentType: 'application/x-www-form-urlencoded',
    model: echo('float32'),
    make: (scale) => Buffer.from(`data=${encodeURIComponent(tensorJson(672 * scale, decimals))}`),
  },
  {
    description: 'JPEG, 1 megapixel',
    contentType: 'image/jpeg',
    model: classifier,
    make: photograph,
  },
  {
    description: 'The JPEG as base64 in JSON',
    contentType: json,
    model: classifier,
    make: async (scale) =>
      Buffer.from(JSON.stringify({ data: (await photograph(scale)).toString('base64') })),
  },
  {
    description: 'The JPEG in a multipart form',
    contentType: multipartType,
    model: classifier,
    make: async (scale) => multipart([['data', await photograph(scale)]]),
  },
  {
    description: 'Multipart form, 100 parts',
    contentType: multipartType,
    model: embedder,
    make: (scale) =>
      multipart(Array.from({ length: 100 * scale }, (_, i) => [i ? `note${i}` : 'text', sentence])),
  },
  {
    description: 'One long text',
    contentType: 'text/plain',
    model: embedder,
    make: (scale) => Buffer.from(sentence.repeat(10_000 * scale)),
  },
  {
    description: 'List of 100 texts',
    contentType: json,
    model: embedder,
    make: (scale) => Buffer.from(JSON.stringify(Array(100 * scale).fill(sentence.repeat(20)))),
  },
]
