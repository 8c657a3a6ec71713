// A wrong padding rule gives wrong numbers and no error, so each worker tries its rule at load.

import { messageOf } from '../../base/core/errors.js'
import type { Architecture } from '../../base/core/generation.js'
import type { JoinCheck } from '../wire/messages.js'
import { biasInput } from './attention-patch.js'
import { Block } from './block.js'
import { Fork } from './fork.js'
import type { PaddingRule } from './layout.js'
import type { Network } from './network.js'

export interface Abilities {
  /** The loosest rule that passed. Undefined if rows cannot share a run at all. */
  readonly rule: PaddingRule | undefined
  readonly finding: JoinCheck
  /** A prompt may be read a piece at a time. */
  readonly readsInPieces: boolean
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
const longestProbe = 4096

/** The width from which there can be no padding. Older exports hold a mask as wide as the context. */
export async function findWidthLimit(
  network: Network,
  { attentionWindow, contextTokens = Infinity }: Architecture,
): Promise<number> {
  const limit = Math.min(attentionWindow, contextTokens)
  if (limit === attentionWindow || limit > longestProbe || network.layout.rule !== 'masked')
    return limit
  const block = Block.empty(network.layout)
  await network.read(block, sampleIds(2, 0))
  try {
    await network.run(block, sampleIds(1, 0), 'masked', { leastWidth: limit + 1 })
    return attentionWindow
  } catch {
    return limit
  }
}

/** Whether candidates on one copy of their prompt get the logits that they get alone. */
export async function canFork(network: Network): Promise<boolean> {
  if (!network.graphs.decoder.inputNames.includes(biasInput)) return false
  const [prompt, firsts] = [sampleIds(7, 0), sampleIds(3, 1)]
  const block = Block.empty(network.layout)
  try {
    await network.read(block, prompt)
    const fork = new Fork(block, [...firsts.keys()])
    await fork.step(network, firsts)
    for (const [row, logits] of (await fork.step(network, firsts)).entries()) {
      const token = firsts[row] as number
      const alone = await network.read(Block.empty(network.layout), [...prompt, token, token])
      if (!(difference(logits, alone) < tolerances.float32)) return false
    }
    return true
  } catch {
    return false
  }
}

/** `mixing` is what the graph's operators show against joining, which no trial overrules. */
export async function checkAbilities(
  network: Network,
  mixing: string | undefined,
): Promise<Abilities> {
  const { layout, graphs } = network
  const tolerance = tolerances[layout.own[0]?.type ?? 'float32']
  const hasEncoder = graphs.encoder !== undefined
  const readsInPieces = !hasEncoder && (await piecesDiffer(network).catch(() => 1)) < tolerance
  if (mixing !== undefined) {
    return { rule: undefined, readsInPieces, finding: { kind: 'unsafe', reason: mixing } }
  }
  let fault = ''
  for (const rule of new Set<PaddingRule>([layout.rule, 'exact'])) {
    const lengths = rule === 'exact' && !hasEncoder ? [5, 5] : [11, 2, 6]
    const prompts = lengths.map((length, row) => sampleIds(length, row))
    const singles: Float32Array[] = []
    for (const prompt of prompts) singles.push(...(await continued(network, [prompt], 'exact')))
    try {
      const joined = await continued(network, prompts, rule)
      const worst = Math.max(...joined.map((it, row) => difference(it, singles[row] ?? it)))
      const reason = fault === '' ? reasons[rule] : `${fault}, but ${reasons[rule]}`
      if (worst < tolerance) return { rule, readsInPieces, finding: { kind: 'safe', reason } }
      fault = `a batch differed from single runs by ${(worst * 100).toFixed(1)}% of the logits' spread`
    } catch (error) {
      fault = `a batch failed (${messageOf(error).replace(/\s+/g, ' ').slice(0, 200)})`
    }
  }
  return { rule: undefined, readsInPieces, finding: { kind: 'unsafe', reason: fault } }
}

/** Low ids, which every vocabulary has. */
function sampleIds(length: number, seed: number): number[] {
  return Array.from({ length }, (_, index) => 5 + ((index * 17 + seed * 29) % 59))
}

/** Each row's logits a few steps after its prompt. */
async function continued(
  network: Network,
  prompts: readonly (readonly number[])[],
  rule: PaddingRule,
): Promise<Float32Array[]> {
  const block = new Block<number>(network.layout)
  for (const prompt of prompts) {
    const single = Block.empty(network.layout)
    await network.read(single, prompt)
    block.take(single, [[0, prompt.at(-1) ?? 0]], rule)
  }
  let logits: Float32Array[] = []
  for (let step = 0; step < steps; step++) {
    const ids = block.rows.map((last) => last + step)
    logits = await network.run(block, ids, rule)
  }
  return logits
}

async function piecesDiffer(network: Network): Promise<number> {
  const ids = sampleIds(9, 0)
  const [whole, pieces] = [Block.empty(network.layout), Block.empty(network.layout)]
  await network.read(pieces, ids.slice(0, 4))
  return difference(await network.read(pieces, ids.slice(4)), await network.read(whole, ids))
}

/** NaN passes no tolerance. */
function difference(found: Float32Array, wanted: Float32Array): number {
  let [worst, least, most] = [0, Number.POSITIVE_INFINITY, Number.NEGATIVE_INFINITY]
  for (const [token, value] of wanted.entries()) {
    if (Math.abs(value) === Number.POSITIVE_INFINITY) continue
    worst = Math.max(worst, Math.abs(value - (found[token] as number)))
    least = Math.min(least, value)
    most = Math.max(most, value)
  }
  return worst === 0 ? 0 : worst / (most - least)
}
