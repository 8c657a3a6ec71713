// What best_of saves, and what a step costs as the cache grows.
import { join } from 'node:path'
import { InferenceSession, Tensor } from 'onnxruntime-node'
import { median, printHeader, printRow, summary } from '../../report.js'
import { cores } from '../server-adapter.js'
import { promptOf, type Running, secondsOf } from './running.js'

export async function measureBestOf(server: Running, rounds: number): Promise<void> {
  const sample = (more: object) =>
    server.complete(promptOf(1100, 0), 64, { temperature: 1, max_input_tokens: 1024, ...more })
  const [shared, apart]: [number[], number[]] = [[], []]
  for (let round = 0; round < rounds; round++) {
    shared.push(await secondsOf(() => sample({ best_of: 8 })))
    apart.push(await secondsOf(() => Promise.all(Array.from({ length: 8 }, () => sample({})))))
  }
  const share = median(shared) / median(apart)
  printHeader('1,024 + 64 tokens: best_of 8, s', '8 requests at once, s', 'Share', 'Target')
  printRow([summary(shared, 1), summary(apart, 1), share.toFixed(2), 'under 0.5'], share < 0.5)
}

export async function measureSteps(server: Running, models: string): Promise<void> {
  const options = { intraOpNumThreads: cores }
  const session = await InferenceSession.create(join(models, 'onnx/model.onnx'), options)
  printHeader(
    'Sequences',
    'Tokens in each',
    'Cache, MB',
    'A step of the export as it is, ms',
    'A step of ortserve, ms',
  )
  for (const rows of [1, 8]) {
    for (const tokens of [64, 256, 1024, 2048]) {
      const feeds = stepFeeds(session, rows, tokens)
      const bytes = Object.values(feeds).reduce((sum, { size }) => sum + size * 4, 0)
      const plain = []
      for (let step = 0; step < 7; step++) plain.push(await secondsOf(() => session.run(feeds)))
      const prompts = Array.from({ length: rows }, (_, row) => promptOf(tokens, row))
      const ours = await server.stepSeconds(prompts, { max_input_tokens: tokens })
      const figures = [bytes / 2 ** 20, median(plain) * 1000, ours * 1000].map((it) =>
        it.toFixed(0),
      )
      printRow([String(rows), tokens.toLocaleString('en'), ...figures], true)
    }
  }
  await session.release()
}

function stepFeeds(
  session: InferenceSession,
  rows: number,
  tokens: number,
): Record<string, Tensor> {
  const ones = (length: number) =>
    new Tensor(new BigInt64Array(rows * length).fill(1n), [rows, length])
  const feeds: Record<string, Tensor> = {
    input_ids: ones(1),
    position_ids: ones(1),
    attention_mask: ones(tokens + 1),
  }
  for (const input of session.inputMetadata) {
    if (!input.isTensor || !input.name.startsWith('past_key_values')) continue
    const dims = [rows, Number(input.shape[1]), tokens, Number(input.shape[3])]
    feeds[input.name] = new Tensor(new Float32Array(dims.reduce((a, b) => a * b)).fill(0.1), dims)
  }
  return feeds
}
