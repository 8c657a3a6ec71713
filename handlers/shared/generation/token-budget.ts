// How many tokens a model can hold, and how a request's prompt and completion share them.

import { badRequest, contextLengthExceeded } from '../../../src/base/core/errors.js'
import type { GraphInfo } from '../../../src/base/core/generation.js'
import type { Encoding } from '../text/tokenizer.js'
import type { Model } from './generator.js'
import type { ModelConfig } from './model-config.js'
import type { Parameters } from './parameters.js'

export type Limits = ReturnType<typeof limitsOf>
export type TokenBudget = ReturnType<typeof tokenBudgetFor>

const defaultCacheBytes = 2 ** 30

export function limitsOf(
  settings: { readonly max_cached_tokens?: number; readonly prefill_tokens?: number },
  config: ModelConfig,
  { hasEncoder, bytesPerToken, isOnCpu }: GraphInfo,
) {
  const cachedTokens =
    settings.max_cached_tokens ?? Math.max(Math.floor(defaultCacheBytes / bytesPerToken), 2048)
  const context = config.architecture.contextTokens ?? (hasEncoder ? 512 : 2048)
  const cpuPrefill = hasEncoder ? 512 : 128
  return {
    hasEncoder,
    /** Of prompt and completion together, or with an encoder, of each. */
    contextTokens: Math.min(context, hasEncoder ? Math.floor(cachedTokens / 2) : cachedTokens),
    cachedTokens,
    prefillTokens: settings.prefill_tokens ?? (isOnCpu ? cpuPrefill : 1024),
    defaultOutputTokens: hasEncoder ? 512 : 256,
  }
}

export function tokenBudgetFor(parameters: Parameters, limits: Limits) {
  const { hasEncoder, contextTokens, cachedTokens } = limits
  const { max_input_tokens = Infinity, max_length = Infinity, truncate } = parameters
  const isOpenEnded = parameters.max_output_tokens === undefined && max_length < Infinity
  const { max_output_tokens = isOpenEnded ? Infinity : limits.defaultOutputTokens } = parameters
  if (max_length === 1) throw badRequest('A max_length of 1 leaves no room for a reply. Raise it.')
  const shared = hasEncoder ? contextTokens : Math.min(contextTokens, max_length)
  const whole = Math.min(max_input_tokens, hasEncoder ? shared : shared - 1)
  const keptForOutput = hasEncoder ? 0 : Math.min(max_output_tokens, shared >> 1)
  const byLength = shared < contextTokens ? 'max_length' : undefined
  return {
    /** The maximum tokens of a prompt, and how many are kept of one that is truncated. */
    inputTokens: { whole, truncated: Math.min(whole, shared - keptForOutput) },
    /** The parameter that sets `whole`, unless the model's context does. */
    limitedBy: whole === max_input_tokens ? 'max_input_tokens' : byLength,
    /** Whether a prompt that is too long is truncated. Undefined if no parameter says. */
    mayTruncate: truncate ?? (max_input_tokens < Infinity || undefined),
    side: parameters.truncation_direction,
    outputTokens(promptTokens: number, candidates: number): number {
      const left = hasEncoder ? Math.min(shared, max_length - 1) : shared - promptTokens
      // A max_length is often the whole context, which several candidates cannot each reserve.
      const share = Math.max(1, Math.floor(cachedTokens / candidates) - promptTokens)
      const output = Math.min(isOpenEnded ? share : max_output_tokens, left)
      const needed = (promptTokens + output) * candidates
      if (needed <= cachedTokens) return output
      throw badRequest(
        `${candidates} candidates of ${promptTokens} + ${output} tokens need ${needed} tokens of cache, and there are ${cachedTokens}. Lower best_of, n or max_output_tokens, or raise the handler setting "max_cached_tokens".`,
      )
    },
  }
}

/**
 * A prompt that fits stays whole. One that is truncated leaves room for the completion. `encode`
 * leaves an `excess` if it cannot meet the limit in a way that is allowed.
 */
export async function fitPrompt(
  { inputTokens, limitedBy }: TokenBudget,
  mayTruncate: boolean,
  encode: (limit: number, mayTruncate: boolean) => Promise<Encoding>,
): Promise<readonly number[]> {
  const whole = await encode(inputTokens.whole, false)
  if (whole.excess === undefined) return whole.ids
  const truncated = mayTruncate ? await encode(inputTokens.truncated, true) : undefined
  if (truncated && truncated.excess === undefined) return truncated.ids
  const limit = `${truncated ? inputTokens.truncated : inputTokens.whole}${limitedBy ? `, by ${limitedBy}` : ''}`
  const fix = truncated
    ? 'It does not fit even without its older messages. Shorten the memory.'
    : 'Shorten it, or set truncate to true to have it cut.'
  throw contextLengthExceeded(
    `the prompt has ${whole.excess} tokens, and the limit is ${limit}. ${fix}`,
  )
}

/** A decoder continues from a text's end, so that is kept. An encoder's task stands at its start. */
export async function encodeText(
  text: string,
  budget: TokenBudget,
  model: Model,
): Promise<readonly number[]> {
  const side = budget.side ?? (model.limits.hasEncoder ? 'right' : 'left')
  const ids = await fitPrompt(budget, budget.mayTruncate ?? false, async (limit, mayTruncate) => {
    const encoded = await model.vocabulary.encodeTruncated({ text }, { maxLength: limit, side })
    return mayTruncate ? { ...encoded, excess: undefined } : encoded
  })
  if (ids.length > 0) return ids
  if (model.config.firstToken === undefined) throw badRequest('The prompt is empty. Send a text.')
  return [model.config.firstToken]
}
