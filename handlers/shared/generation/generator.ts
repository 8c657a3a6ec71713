// What text_generation and translation share: from a request's prompts to its candidates.
import { randomInt } from 'node:crypto'
import { badRequest } from '../../../src/base/core/errors.js'
import type { Generator, GeneratorSetup } from '../../../src/base/core/generation.js'
import type { HandlerContext, HandlerRequest } from '../../../src/base/core/handler.js'
import { count } from '../../../src/base/core/values.js'
import type { Fields, Schema } from '../../../src/base/formats/fields.js'
import { readSettings } from '../loading.js'
import { Completion, Detokenizer } from './completion.js'
import { type ModelConfig, readModelConfig, readTasks, unappliedKeys } from './model-config.js'
import {
  defaultsSchema,
  type Parameters,
  requestSchema,
  resolveAliases,
  resolveParameters,
  withDefaults,
  withHandlerDefaults,
} from './parameters.js'
import { type GenerationRequest, parseRequest } from './request.js'
import { GenerationResponse, type PromptWithCompletions } from './response.js'
import { GumbelNoise, Sampler } from './sampler.js'
import { type Limits, limitsOf, type TokenBudget, tokenBudgetFor } from './token-budget.js'
import { Vocabulary } from './vocabulary.js'

export interface Model {
  readonly config: ModelConfig
  readonly vocabulary: Vocabulary
  readonly limits: Limits
}

interface EncodedPrompts {
  /** An empty one gets an empty completion. */
  readonly prompts: readonly (readonly number[])[]
  readonly isList: boolean
  /** The completion continues from the prompt's last word, so a space before it counts. */
  readonly isContinued: boolean
  readonly trimsStart?: boolean
  readonly stopWords?: readonly string[]
}

/** What differs between the generating handlers: how a request becomes prompts. */
interface PromptEncoder {
  readonly settings: Readonly<Record<string, unknown>>
  /** The keys that its requests may have, beyond the shared ones. */
  readonly requestSchema?: Schema
  /** The entries of `task_specific_params` that it applies. Without any, it continues texts and chats. */
  readonly task?: {
    readonly notApplied: readonly string[]
    defaultsFor(parameters: Parameters): Parameters
  }
  encode(
    request: GenerationRequest,
    parameters: Parameters,
    budget: TokenBudget,
  ): Promise<EncodedPrompts>
}

const sharedSchema = { ...defaultsSchema, max_cached_tokens: count, prefill_tokens: count }

export function generatorOf<Own extends Schema>(
  ownSchema: Own,
  loadEncoder: (
    context: HandlerContext,
    settings: Fields<Own>,
    model: Model,
  ) => Promise<PromptEncoder>,
): Generator {
  return {
    architecture: ({ modelDir }) => readModelConfig(modelDir).architecture,
    async open(context, graph) {
      const settings = readSettings(context, { ...sharedSchema, ...ownSchema })
      const shared = settings as Fields<typeof sharedSchema>
      const defaults = resolveAliases('The handler section of model-config.yaml', shared)
      const config = readModelConfig(context.modelDir)
      const vocabulary = new Vocabulary(context.modelDir)
      checkTokens(defaults, vocabulary)
      const model = { config, vocabulary, limits: limitsOf(shared, config, graph) }
      const encoder = await loadEncoder(context, settings as Fields<Own>, model)
      return new TextGenerator(context, model, encoder, defaults)
    },
  }
}

class TextGenerator implements GeneratorSetup {
  readonly maxCachedTokens: number
  readonly prefillTokens: number
  readonly settings: GeneratorSetup['settings']
  readonly #schema: Schema
  readonly #endTokens: readonly number[]

  constructor(
    { modelDir, logger }: HandlerContext,
    private readonly model: Model,
    private readonly encoder: PromptEncoder,
    /** From the handler's settings. */
    private readonly defaults: Parameters,
  ) {
    const { config, vocabulary, limits } = model
    const { eos_token = '' } = vocabulary.tokensByName
    this.#endTokens = [...config.endTokens, ...specialIds([eos_token], vocabulary)]
    this.#schema = { ...requestSchema, ...encoder.requestSchema }
    const ofTask = encoder.task?.notApplied ?? unappliedTaskKeys(modelDir)
    const notApplied = [...config.notApplied, ...ofTask]
    if (notApplied.length > 0) {
      logger.warn(`These generation keys are not applied: ${notApplied.join('; ')}.`)
    }
    this.maxCachedTokens = limits.cachedTokens
    this.prefillTokens = limits.prefillTokens
    const parameters = resolveParameters(defaults, this.#fileDefaults({}))
    this.settings = {
      ...withDefaults(parameters, { max_output_tokens: limits.defaultOutputTokens }),
      max_cached_tokens: limits.cachedTokens,
      prefill_tokens: limits.prefillTokens,
      context_tokens: limits.contextTokens,
      ...(notApplied.length > 0 && { not_applied: notApplied }),
      ...encoder.settings,
    }
  }

  async begin(handlerRequest: HandlerRequest, canStream: boolean): Promise<GenerationResponse> {
    const { vocabulary, limits } = this.model
    const { task } = this.encoder
    const request = parseRequest(handlerRequest, this.#schema, task === undefined)
    const { best_of = Infinity, n = 1 } = request.parameters
    if (best_of < n) throw badRequest(`best_of is ${best_of}, but must be at least n, ${n}.`)
    checkTokens(request.parameters, vocabulary)

    const given = withHandlerDefaults(request.parameters, this.defaults)
    const parameters = resolveParameters(given, this.#fileDefaults(request.parameters))
    const budget = tokenBudgetFor(parameters, limits)
    const encoded = await this.encoder.encode(request, parameters, budget)
    const prompts = encoded.prompts.map((ids) => this.#prompt(ids, encoded, parameters, budget))

    const { isList } = encoded
    const isStream = canStream && parameters.stream === true
    const isPlain = !request.body && n === 1 && !(isStream && isList)
    // A truncated continuation is still a continuation, but half a translation is wrong.
    const asksForLength = !task && (given.max_output_tokens ?? given.max_length) !== undefined
    const format = { isPlain, isList, isStream, mayTruncate: parameters.truncate ?? asksForLength }
    return new GenerationResponse(prompts, parameters, format, vocabulary)
  }

  #fileDefaults(requested: Parameters): Parameters {
    const ofTask = this.encoder.task?.defaultsFor(requested) ?? {}
    return withDefaults(this.model.config.fileDefaults, ofTask)
  }

  #prompt(
    ids: readonly number[],
    encoded: EncodedPrompts,
    parameters: Parameters,
    budget: TokenBudget,
  ): PromptWithCompletions {
    const { config, vocabulary, limits } = this.model
    const { n = 1, best_of = 1, seed = randomInt(2 ** 47) } = parameters
    const stopWords = parameters.stopping_words ?? encoded.stopWords ?? []
    const candidateCount = Math.max(n, best_of)
    const endTokens = new Set([
      ...(parameters.ignore_eos ? [] : this.#endTokens),
      ...(parameters.stop_token_ids ?? []),
      // A special token has no text to match.
      ...specialIds(stopWords, vocabulary),
    ])
    const options = {
      maxTokens: ids.length === 0 ? 0 : budget.outputTokens(ids.length, candidateCount),
      endTokens,
      lastToken: parameters.forced_eos_token_id?.[0],
      stopWords,
      trimsStart: encoded.trimsStart ?? false,
      needsLikelihood: best_of > n && !parameters.reward_model,
    }
    const opening = limits.hasEncoder ? [config.architecture.startToken ?? 0] : ids
    const context = { parameters, prompt: ids, opening, endTokens }
    const before = encoded.isContinued ? ids.slice(-1) : []
    const candidates = Array.from({ length: candidateCount }, (_, index) => {
      const sampler = new Sampler(context, new GumbelNoise(seed, index))
      return new Completion(options, sampler, new Detokenizer(vocabulary, before))
    })
    return { ids, maxTokens: ids.length + options.maxTokens, candidates }
  }
}

/** Ids from another model's tokenizer would be ignored silently. */
function checkTokens(parameters: Parameters, vocabulary: Vocabulary): void {
  const named = {
    logit_bias: Object.keys(parameters.logit_bias ?? {}).map(Number),
    sequence_bias: parameters.sequence_bias?.flatMap(([word]) => word),
    bad_words_ids: parameters.bad_words_ids?.flat(),
    stop_token_ids: parameters.stop_token_ids,
    suppress_tokens: parameters.suppress_tokens,
    begin_suppress_tokens: parameters.begin_suppress_tokens,
    forced_bos_token_id: [parameters.forced_bos_token_id ?? []].flat(),
    forced_eos_token_id: parameters.forced_eos_token_id,
  }
  for (const [key, ids] of Object.entries(named)) {
    const unknown = ids?.find((id) => id < 0 || id >= 2 ** 32 || !vocabulary.has(id))
    if (unknown === undefined) continue
    throw badRequest(`${key} names the token ${unknown}, which this model's tokenizer lacks.`)
  }
}

/** GPT-2's entry, for one, would sample 50 tokens. transformers ignores it too. */
function unappliedTaskKeys(modelDir: string): string[] {
  return readTasks(modelDir)
    .filter(([name]) =>
      ['text-generation', 'text2text-generation', 'conversational'].includes(name),
    )
    .flatMap(([name, keys]) => unappliedKeys(`config.json's task ${name}`, keys))
}

function specialIds(tokens: readonly string[], vocabulary: Vocabulary): number[] {
  return tokens.flatMap((it) => vocabulary.idOf(it) ?? []).filter((id) => vocabulary.isSpecial(id))
}
