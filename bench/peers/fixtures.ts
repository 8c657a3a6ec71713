// The models, with the inputs that every server gets and the responses that it must give.
import { mkdir, readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { type LoopRow, runBareLoop } from '../bare-loop.js'
import { type BenchModel, loopRow, sampleRow, tiny } from '../models.js'
import { preparedInputs } from './install.js'

export interface Sample {
  readonly body: Buffer
  readonly expected: unknown
}

export interface Fixture {
  readonly kind: 'tensor' | 'image' | 'text' | 'workflow'
  /** Holds model.onnx and the files that go with it. */
  readonly folder: string
  /** The model as its authors published it, where ortserve builds its own graph from that. */
  readonly original?: string
  /** A folder of inputs to calibrate int8 on, none of which is scored. */
  readonly calibration?: string
  /** The samples that accuracy is measured on. */
  readonly scored?: readonly Sample[]
  readonly contentType: string
  readonly samples: readonly Sample[]
  /** What a sample comes to once it is decoded, for the bare loop. */
  readonly row: LoopRow
}

export const workflowNodes = Array.from({ length: 7 }, (_, position) => `n${position}`)
export const workflowDag = [
  'dag:',
  ...workflowNodes.slice(1).map((node, position) => `  n${position}: [${node}]`),
].join('\n')

export async function tensorFixture(
  model: BenchModel,
  format: 'json' | 'npy',
  scratch: string,
): Promise<Fixture> {
  const folder = join(scratch, model.name)
  const modelFile = join(folder, 'model.onnx')
  await mkdir(folder, { recursive: true })
  await writeFile(modelFile, model.encode())
  const [{ values, nested }, row] = [sampleRow(model), loopRow(model)]
  const shape = { sessions: 1, threads: 1, batchSize: 1 }
  const { firstRow } = await runBareLoop({ ...shape, modelFile, row, seconds: 0 })
  const [contentType, body] =
    format === 'json'
      ? ['application/json', Buffer.from(JSON.stringify({ inputs: { x: nested } }))]
      : ['application/octet-stream', npyFile(values, [1, ...model.rowDims])]
  const samples = [{ body, expected: { outputs: { y: [firstRow] } } }]
  return { kind: 'tensor', folder, contentType, samples, row }
}

/** As numpy.save writes it, with a head of 128 bytes. */
function npyFile(values: readonly number[], dims: readonly number[]): Buffer {
  const header = `{'descr': '<f4', 'fortran_order': False, 'shape': (${dims.join(', ')}), }`
  const head = Buffer.from(`\x93NUMPY\x01\x00\x76\x00${header.padEnd(117)}\n`, 'latin1')
  return Buffer.concat([head, Buffer.from(Float32Array.from(values).buffer)])
}

export async function resnetFixture(): Promise<Fixture> {
  const home = await preparedInputs('resnet')
  const samples = await readPhotos(home, 'resnet.json')
  const values = Array.from({ length: 3 * 224 * 224 }, (_, i) => Math.sin(i))
  const row: LoopRow = { image: { type: 'float32', values, dims: [3, 224, 224] } }
  return { kind: 'image', folder: join(home, 'resnet'), contentType: 'image/jpeg', samples, row }
}

/** The same load, with enough other photographs to calibrate on and to score. */
export async function scoredResnetFixture(): Promise<Fixture> {
  const home = await preparedInputs('photos')
  const scored = await readPhotos(home, 'photos.json')
  return { ...(await resnetFixture()), calibration: join(home, 'calibration'), scored }
}

async function readPhotos(home: string, list: string): Promise<Sample[]> {
  const photos: { file: string; expected: unknown }[] = await readJson(join(home, list))
  return Promise.all(
    photos.map(async ({ file, expected }) => ({
      body: await readFile(join(home, file)),
      expected,
    })),
  )
}

export async function minilmFixture(): Promise<Fixture> {
  const home = await preparedInputs('minilm')
  const texts: { text: string; tokens: number; expected: unknown }[] = await readJson(
    join(home, 'minilm.json'),
  )
  const samples = texts.map(({ text, expected }) => ({ body: Buffer.from(text), expected }))
  // Texts of the mean length need no padding and the least attention, so no server can do better.
  const length = Math.round(texts.reduce((sum, { tokens }) => sum + tokens, 0) / texts.length)
  const filled = (value: number): LoopRow[string] => ({
    type: 'int64',
    values: Array.from({ length }, () => value),
    dims: [length],
  })
  const row = { input_ids: filled(2000), attention_mask: filled(1), token_type_ids: filled(0) }
  return {
    kind: 'text',
    folder: join(home, 'minilm'),
    original: join(home, 'original'),
    calibration: join(home, 'calibration'),
    contentType: 'text/plain',
    samples,
    row,
  }
}

export async function scoredMinilmFixture(): Promise<Fixture> {
  const fixture = await minilmFixture()
  return { ...fixture, scored: fixture.samples }
}

export async function workflowFixture(folder: string): Promise<Fixture> {
  const expected = { inputs: { x: sampleRow(tiny).nested } }
  const samples = [{ body: Buffer.from(JSON.stringify(expected)), expected }]
  return { kind: 'workflow', folder, contentType: 'application/json', samples, row: {} }
}

const tolerance = 1e-4

/** The same keys and lengths throughout, and each number within the tolerance. */
export function agrees(response: unknown, expected: unknown): boolean {
  if (typeof expected === 'number')
    return typeof response === 'number' && Math.abs(response - expected) < tolerance
  if (!(expected instanceof Object && response instanceof Object)) return response === expected
  const given = new Map<string, unknown>(Object.entries(response))
  const wanted = Object.entries(expected)
  return given.size === wanted.length && wanted.every(([key, it]) => agrees(given.get(key), it))
}

async function readJson<T>(path: string): Promise<T> {
  return JSON.parse(await readFile(path, 'utf8'))
}
