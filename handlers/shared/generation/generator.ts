// What text_generation and translation share: from a request's prompts to its candidates.
import { randomInt } from 'node:crypto'
import { badRequest } from '../../../src/base/core/errors.js'
import type { Generator, GeneratorSetup, GraphFacts } from '../../../src/base/core/generation.js'
import type { HandlerContext } from '../../../src/base/core/handler.js'
import { count, type Fields, type Schema } from '../../../src/base/formats/fields.js'
import { readSettings } from '../settings.js'
import { readTokenizerConfig } from '../text/tokenizer-config.js'
import { Answer, type RepliedPrompt } from './answer.js'
import { Dice } from './draw.js'
import { namesOf, readTasks } from './generation-config.js'
import { type Limits, limitsOf, type Room, roomFor } from './limits.js'
import { type ModelFacts, readModelFacts } from './model-facts.js'
import {
  defaultsSchema,
  outranking,
  overDefaults,
  type Parameters,
  requestSchema,
  settled,
  underOwnNames,
} from './parameters.js'
import { Reply } from './reply.js'
import { TokenReader } from './reply-text.js'
import { type Ask, askIn } from './request.js'
import { Sampler } from './sampler.js'
import { Vocabulary } from './vocabulary.js'

export interface Model {
  readonly facts: ModelFacts
  readonly vocabulary: Vocabulary
  readonly limits: Limits
}

export interface Written {
  /** An empty one gets an empty reply. */
  readonly prompts: readonly (readonly number[])[]
  readonly isList: boolean
  /** The reply goes on from the prompt's last word, so a space before it counts. */
  readonly isContinued: boolean
  readonly trimsStart?: boolean
  readonly stopWords?: readonly string[]
}

/** The part in which the generating handlers differ. */
export interface PromptWriter {
  readonly settings: Readonly<Record<string, unknown>>
  /** The keys that its requests may have, beyond the shared ones. */
  readonly requestSchema?: Schema
  /** The entries of `task_specific_params` that it applies. Without any, it continues texts and chats. */
  readonly task?: {
    readonly notApplied: readonly string[]
    suggestedFor(parameters: Parameters): Parameters
  }
  write(ask: Ask, parameters: Parameters, room: Room): Promise<Written>
}

const sharedSchema = { ...defaultsSchema, max_cached_tokens: count, prefill_tokens: count }

export function generatorOf<Own extends Schema>(
  ownSchema: Own,
  openWriter: (context: HandlerContext, own: Fields<Own>, model: Model) => Promise<PromptWriter>,
): Generator {
  async function open(context: HandlerContext, graph: GraphFacts): Promise<GeneratorSetup> {
    const all = readSettings(context, { ...sharedSchema, ...ownSchema })
    const settings = all as Fields<typeof sharedSchema>
    const defaults = underOwnNames('The handler section of model-config.yaml', settings)
    const facts = readModelFacts(context.modelDir)
    const vocabulary = new Vocabulary(context.modelDir)
    checkTokens(defaults, vocabulary)
    const limits = limitsOf(settings, facts, graph)
    const model = { facts, vocabulary, limits }
    const writer = await openWriter(context, all as Fields<Own>, model)
    const { eos_token = '' } = readTokenizerConfig(context.modelDir).tokensByName
    const endTokens = [...facts.endTokens, ...specialIds([eos_token], vocabulary)]
    const { task } = writer
    const schema = { ...requestSchema, ...writer.requestSchema }
    const suggestedFor = (given: Parameters): Parameters =>
      outranking(facts.suggested, task?.suggestedFor(given) ?? {})
    const notApplied = [...facts.notApplied, ...(task?.notApplied ?? ownTaskKeys(context.modelDir))]
    if (notApplied.length > 0) {
      context.logger.warn(`These generation keys are not applied: ${notApplied.join('; ')}.`)
    }
    const usual = settled(defaults, suggestedFor({}))
    return {
      maxCachedTokens: limits.cachedTokens,
      prefillTokens: limits.prefillTokens,
      settings: {
        ...outranking(usual, { max_output_tokens: limits.usualOutputTokens }),
        max_cached_tokens: limits.cachedTokens,
        prefill_tokens: limits.prefillTokens,
        context_tokens: limits.contextTokens,
        ...(notApplied.length > 0 && { not_applied: notApplied }),
        ...writer.settings,
      },
      async begin(request, canStream) {
        const ask = askIn(request, schema, task === undefined)
        const asked = ask.parameters
        if ((asked.best_of ?? Infinity) < (asked.n ?? 1)) {
          throw badRequest(`best_of is ${asked.best_of}, but must be at least n, ${asked.n}.`)
        }
        checkTokens(asked, vocabulary)
        const given = overDefaults(asked, defaults)
        const parameters = settled(given, suggestedFor(asked))
        const room = roomFor(parameters, limits)
        const written = await writer.write(ask, parameters, room)
        const plan = { parameters, room, written, endTokens }
        const isStream = canStream && parameters.stream === true
        const isOneText = (parameters.n ?? 1) === 1 && !(isStream && written.isList)
        // Any start of a continuation is one too, but half a translation is wrong.
        const asksForLength = !task && (given.max_output_tokens ?? given.max_length) !== undefined
        const form = {
          isPlain: !ask.body && isOneText,
          isList: written.isList,
          isStream,
          mayCut: parameters.truncate ?? asksForLength,
        }
        const replied = written.prompts.map((ids) => withCandidates(ids, plan, model))
        return new Answer(replied, parameters, form, vocabulary)
      },
    }
  }
  return { architecture: ({ modelDir }) => readModelFacts(modelDir).architecture, open }
}

interface Plan {
  readonly parameters: Parameters
  readonly room: Room
  readonly written: Written
  readonly endTokens: readonly number[]
}

function withCandidates(ids: readonly number[], plan: Plan, model: Model): RepliedPrompt {
  const { parameters, written } = plan
  const { facts, vocabulary, limits } = model
  const { n = 1, best_of = 1, seed = randomInt(2 ** 47) } = parameters
  const stopWords = parameters.stopping_words ?? written.stopWords ?? []
  const candidateCount = Math.max(n, best_of)
  const endTokens = new Set([
    ...(parameters.ignore_eos ? [] : plan.endTokens),
    ...(parameters.stop_token_ids ?? []),
    // A special token has no text to match.
    ...specialIds(stopWords, vocabulary),
  ])
  const replyRules = {
    mostTokens: ids.length === 0 ? 0 : plan.room.outputTokens(ids.length, candidateCount),
    endTokens,
    lastToken: parameters.forced_eos_token_id?.[0],
    stopWords,
    trimsStart: written.trimsStart ?? false,
    needsLikelihood: best_of > n && !parameters.reward_model,
  }
  const opening = limits.hasEncoder ? [facts.architecture.startToken ?? 0] : ids
  const context = { parameters, prompt: ids, opening, endTokens }
  const before = written.isContinued ? ids.slice(-1) : []
  const candidates = Array.from({ length: candidateCount }, (_, index) => {
    const sampler = new Sampler(context, new Dice(seed, index))
    return new Reply(replyRules, sampler, new TokenReader(vocabulary, before))
  })
  return { ids, mostTokens: ids.length + replyRules.mostTokens, candidates }
}

/** Ids from another model's tokenizer would be passed over without a sign. */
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
    const stranger = ids?.find((id) => id < 0 || id >= 2 ** 32 || !vocabulary.has(id))
    if (stranger === undefined) continue
    throw badRequest(`${key} names the token ${stranger}, which this model's tokenizer lacks.`)
  }
}

/** GPT-2's entry, for one, would sample 50 tokens. transformers passes over it too. */
function ownTaskKeys(modelDir: string): string[] {
  return readTasks(modelDir)
    .filter(([name]) =>
      ['text-generation', 'text2text-generation', 'conversational'].includes(name),
    )
    .flatMap(([name, keys]) => namesOf(`config.json's task ${name}`, keys))
}

function specialIds(tokens: readonly string[], vocabulary: Vocabulary): number[] {
  return tokens.flatMap((it) => vocabulary.idOf(it) ?? []).filter((id) => vocabulary.isSpecial(id))
}
