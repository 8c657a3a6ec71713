// What a decoder can do: padding, chunked prefill and forks. A graph that cannot gives wrong numbers
// and no error, so each worker tests them at load.
import { messageOf } from '../../base/core/errors.js'
import type { Architecture } from '../../base/core/generation.js'
import type { JoinCheck } from '../wire/messages.js'
import { Batch } from './batches.js'
import type { PaddingRule } from './cache-layout.js'
import { biasInput } from './graph-patch.js'
import { Fork, type ModelRunner } from './model-runner.js'

interface Capabilities {
  /** The loosest rule that passed. Undefined if rows cannot share a run at all. */
  readonly rule: PaddingRule | undefined
  readonly finding: JoinCheck
  /** A prompt may be prefilled a chunk at a time. */
  readonly prefillsInChunks: boolean
}

/** As a share of the logits' spread. Rounding stays far below it, and a wrong rule far above. */
const tolerances = { float32: 2e-3, float16: 2e-2 }
const steps = 2

const reasons: Readonly<Record<PaddingRule, string>> = {
  masked: 'a padded batch matched single runs, with a mask and a position for each row',
  grouped: 'a padded batch matched single runs, padded at the right for GroupQueryAttention',
  exact: 'sequences of equal length matched single runs; others cannot share a run',
}

/** Longer contexts are not worth a run at load: few requests come near their end. */
const maxProbeTokens = 4096

/** The width from which there can be no padding. Older exports hold a mask as wide as the context. */
export async function findWidthLimit(
  runner: ModelRunner,
  { attentionWindow, contextTokens = Infinity }: Architecture,
): Promise<number> {
  const limit = Math.min(attentionWindow, contextTokens)
  if (limit === attentionWindow || limit > maxProbeTokens || runner.layout.rule !== 'masked')
    return limit
  const batch = Batch.empty(runner.layout)
  await runner.prefill(batch, sampleIds(2, 0))
  try {
    await runner.run(batch, sampleIds(1, 0), 'masked', { minWidth: limit + 1 })
    return attentionWindow
  } catch {
    return limit
  }
}

/** Whether candidates on one copy of their prompt get the logits that they get alone. */
export async function canFork(runner: ModelRunner): Promise<boolean> {
  if (!runner.graphs.decoder.inputNames.includes(biasInput)) return false
  const [prompt, firsts] = [sampleIds(7, 0), sampleIds(3, 1)]
  const batch = Batch.empty(runner.layout)
  try {
    await runner.prefill(batch, prompt)
    const fork = new Fork(batch, [...firsts.keys()])
    await fork.step(runner, firsts)
    for (const [row, logits] of (await fork.step(runner, firsts)).entries()) {
      const token = firsts[row] as number
      const alone = await runner.prefill(Batch.empty(runner.layout), [...prompt, token, token])
      if (!(difference(logits, alone) < tolerances.float32)) return false
    }
    return true
  } catch {
    return false
  }
}

/** `mixing` is what the graph's operators show against joining, which no test run overrules. */
export async function checkCapabilities(
  runner: ModelRunner,
  mixing: string | undefined,
): Promise<Capabilities> {
  const { layout, graphs } = runner
  const tolerance = tolerances[layout.selfCache[0]?.type ?? 'float32']
  const hasEncoder = graphs.encoder !== undefined
  const prefillsInChunks =
    !hasEncoder && (await chunkedDifference(runner).catch(() => 1)) < tolerance
  if (mixing !== undefined) {
    return { rule: undefined, prefillsInChunks, finding: { kind: 'unsafe', reason: mixing } }
  }
  let problem = ''
  for (const rule of new Set<PaddingRule>([layout.rule, 'exact'])) {
    const lengths = rule === 'exact' && !hasEncoder ? [5, 5] : [11, 2, 6]
    const prompts = lengths.map((length, row) => sampleIds(length, row))
    const singles: Float32Array[] = []
    for (const prompt of prompts) singles.push(...(await continued(runner, [prompt], 'exact')))
    try {
      const joined = await continued(runner, prompts, rule)
      const worst = Math.max(...joined.map((it, row) => difference(it, singles[row] ?? it)))
      const reason = problem === '' ? reasons[rule] : `${problem}, but ${reasons[rule]}`
      if (worst < tolerance) return { rule, prefillsInChunks, finding: { kind: 'safe', reason } }
      problem = `a batch differed from single runs by ${(worst * 100).toFixed(1)}% of the logits' spread`
    } catch (error) {
      problem = `a batch failed (${messageOf(error).replace(/\s+/g, ' ').slice(0, 200)})`
    }
  }
  return { rule: undefined, prefillsInChunks, finding: { kind: 'unsafe', reason: problem } }
}

/** Low ids, which every vocabulary has. */
function sampleIds(length: number, seed: number): number[] {
  return Array.from({ length }, (_, index) => 5 + ((index * 17 + seed * 29) % 59))
}

/** Each row's logits a few steps after its prompt. */
async function continued(
  runner: ModelRunner,
  prompts: readonly (readonly number[])[],
  rule: PaddingRule,
): Promise<Float32Array[]> {
  const batch = new Batch<number>(runner.layout)
  for (const prompt of prompts) {
    const single = Batch.empty(runner.layout)
    await runner.prefill(single, prompt)
    batch.take(single, [[0, prompt.at(-1) ?? 0]], rule)
  }
  let logits: Float32Array[] = []
  for (let step = 0; step < steps; step++) {
    const ids = batch.rows.map((last) => last + step)
    logits = await runner.run(batch, ids, rule)
  }
  return logits
}

async function chunkedDifference(runner: ModelRunner): Promise<number> {
  const ids = sampleIds(9, 0)
  const [whole, chunked] = [Batch.empty(runner.layout), Batch.empty(runner.layout)]
  await runner.prefill(chunked, ids.slice(0, 4))
  return difference(await runner.prefill(chunked, ids.slice(4)), await runner.prefill(whole, ids))
}

/** NaN passes no tolerance. */
function difference(found: Float32Array, wanted: Float32Array): number {
  let [worst, min, max] = [0, Number.POSITIVE_INFINITY, Number.NEGATIVE_INFINITY]
  for (const [token, value] of wanted.entries()) {
    if (Math.abs(value) === Number.POSITIVE_INFINITY) continue
    worst = Math.max(worst, Math.abs(value - (found[token] as number)))
    min = Math.min(min, value)
    max = Math.max(max, value)
  }
  return worst === 0 ? 0 : worst / (max - min)
}
