// The models, with the inputs that every server gets and the answers that it must give.
import { mkdir, readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { runBareLoop } from '../bare-loop.js'
import { type BenchModel, sampleRow, tiny } from '../models.js'
import { preparedInputs } from './install.js'

export interface Sample {
  readonly body: Buffer
  readonly expected: unknown
}

export interface Subject {
  readonly kind: 'tensor' | 'image' | 'text' | 'workflow'
  /** Holds model.onnx and the files that go with it. */
  readonly folder: string
  readonly contentType: string
  readonly samples: readonly Sample[]
  /** A tensor model's. */
  readonly rowDims?: readonly number[]
}

export const workflowNodes = Array.from({ length: 7 }, (_, position) => `n${position}`)
export const workflowDag = [
  'dag:',
  ...workflowNodes.slice(1).map((node, position) => `  n${position}: [${node}]`),
].join('\n')

export async function tensorSubject(model: BenchModel, scratch: string): Promise<Subject> {
  const folder = join(scratch, model.name)
  const modelFile = join(folder, 'model.onnx')
  await mkdir(folder, { recursive: true })
  await writeFile(modelFile, model.encode())
  const [{ values, nested }, { rowDims }] = [sampleRow(model), model]
  const shape = { sessions: 1, threads: 1, batchSize: 1 }
  const { firstRow } = await runBareLoop({ ...shape, modelFile, row: values, rowDims, seconds: 0 })
  const body = Buffer.from(JSON.stringify({ inputs: { x: nested } }))
  const samples = [{ body, expected: { outputs: { y: [firstRow] } } }]
  return { kind: 'tensor', folder, contentType: 'application/json', samples, rowDims }
}

export async function resnetSubject(): Promise<Subject> {
  const home = await preparedInputs('resnet')
  const photos: { file: string; expected: unknown }[] = await readJson(join(home, 'resnet.json'))
  const samples = await Promise.all(
    photos.map(async ({ file, expected }) => ({
      body: await readFile(join(home, file)),
      expected,
    })),
  )
  return { kind: 'image', folder: join(home, 'resnet'), contentType: 'image/jpeg', samples }
}

export async function minilmSubject(): Promise<Subject> {
  const home = await preparedInputs('minilm')
  const texts: { text: string; expected: unknown }[] = await readJson(join(home, 'minilm.json'))
  const samples = texts.map(({ text, expected }) => ({ body: Buffer.from(text), expected }))
  return { kind: 'text', folder: join(home, 'minilm'), contentType: 'text/plain', samples }
}

export async function workflowSubject(folder: string): Promise<Subject> {
  const expected = { inputs: { x: sampleRow(tiny).nested } }
  const samples = [{ body: Buffer.from(JSON.stringify(expected)), expected }]
  return { kind: 'workflow', folder, contentType: 'application/json', samples }
}

const tolerance = 1e-4

/** The same keys and lengths throughout, and each number within the tolerance. */
export function agrees(answer: unknown, expected: unknown): boolean {
  if (typeof expected === 'number')
    return typeof answer === 'number' && Math.abs(answer - expected) < tolerance
  if (!(expected instanceof Object && answer instanceof Object)) return answer === expected
  const given = new Map<string, unknown>(Object.entries(answer))
  const wanted = Object.entries(expected)
  return given.size === wanted.length && wanted.every(([key, it]) => agrees(given.get(key), it))
}

async function readJson<T>(path: string): Promise<T> {
  return JSON.parse(await readFile(path, 'utf8'))
}
