// How many tokens a model can hold, and how a request's prompt and reply share them.
import type { GraphFacts } from '../../src/core/generation.js'
import { badRequest } from '../shared/errors.js'
import type { ModelFacts } from './model-facts.js'
import type { Parameters } from './parameters.js'
import type { Encoded } from './vocabulary.js'

export interface Limits {
  readonly hasEncoder: boolean
  /** Of prompt and reply together, or with an encoder, of each. */
  readonly contextTokens: number
  readonly cachedTokens: number
  readonly prefillTokens: number
  readonly usualOutputTokens: number
}

export interface Room {
  /** The most tokens of a prompt that may not be cut, and of one that may. */
  readonly inputTokens: { readonly whole: number; readonly cut: number }
  /** `max_input_tokens` was given. */
  readonly mayCut: boolean
  outputTokens(promptTokens: number, candidates: number): number
}

const usualCacheBytes = 2 ** 30

export function limitsOf(
  settings: { readonly max_cached_tokens?: number; readonly prefill_tokens?: number },
  facts: ModelFacts,
  { hasEncoder, bytesPerToken, isOnCpu }: GraphFacts,
): Limits {
  const cachedTokens =
    settings.max_cached_tokens ?? Math.max(Math.floor(usualCacheBytes / bytesPerToken), 2048)
  const context = facts.architecture.contextTokens ?? (hasEncoder ? 512 : 2048)
  const cpuPrefill = hasEncoder ? 512 : 128
  return {
    hasEncoder,
    contextTokens: Math.min(context, hasEncoder ? Math.floor(cachedTokens / 2) : cachedTokens),
    cachedTokens,
    prefillTokens: settings.prefill_tokens ?? (isOnCpu ? cpuPrefill : 1024),
    usualOutputTokens: hasEncoder ? 512 : 256,
  }
}

export function roomFor(parameters: Parameters, limits: Limits): Room {
  const { hasEncoder, contextTokens, cachedTokens } = limits
  const { max_input_tokens, max_output_tokens = limits.usualOutputTokens } = parameters
  const keptForReply = hasEncoder ? 0 : Math.min(max_output_tokens, contextTokens >> 1)
  return {
    inputTokens: {
      whole: hasEncoder ? contextTokens : contextTokens - 1,
      cut: Math.min(max_input_tokens ?? Infinity, contextTokens - keptForReply),
    },
    mayCut: max_input_tokens !== undefined,
    outputTokens(promptTokens, candidates) {
      const output = Math.min(max_output_tokens, contextTokens - (hasEncoder ? 0 : promptTokens))
      const needed = (promptTokens + output) * candidates
      if (needed <= cachedTokens) return output
      throw badRequest(
        `${candidates} candidates of ${promptTokens} + ${output} tokens need ${needed} tokens of cache, and there are ${cachedTokens}. Lower best_of, n or max_output_tokens, or raise the handler setting "max_cached_tokens".`,
      )
    },
  }
}

/** `encode` gets the limit that applies. A prompt that is still too long is refused. */
export async function fitted(
  { inputTokens }: Room,
  mayCut: boolean,
  encode: (limit: number) => Promise<Encoded>,
): Promise<readonly number[]> {
  const limit = mayCut ? inputTokens.cut : inputTokens.whole
  const { ids, wasCut } = await encode(limit)
  if (!wasCut) return ids
  const fix = mayCut
    ? 'even without its older messages. Shorten the memory, or raise max_input_tokens.'
    : 'which is all that this model takes. Shorten it, or set max_input_tokens to have it cut.'
  // Clients of OpenAI's routes look for these first words.
  throw badRequest(
    `The maximum context length is exceeded: the prompt is over ${limit} tokens, ${fix}`,
  )
}
