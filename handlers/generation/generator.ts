// What text_generation and translation share: from a request's prompts to its candidates.
import { randomInt } from 'node:crypto'
import type { Generator, GeneratorSetup, GraphFacts } from '../../src/core/generation.js'
import type { HandlerContext } from '../../src/core/handler.js'
import { count, type Fields, type Schema } from '../../src/formats/fields.js'
import { badRequest } from '../shared/errors.js'
import { readJson } from '../shared/model-files.js'
import { readSettings } from '../shared/settings.js'
import { Answer, type RepliedPrompt } from './answer.js'
import { namedTokens } from './chat-template.js'
import { Dice } from './draw.js'
import { type Limits, limitsOf, type Room, roomFor } from './limits.js'
import { type ModelFacts, readModelFacts } from './model-facts.js'
import {
  defaultsSchema,
  overDefaults,
  type Parameters,
  parametersIn,
  temperatureOf,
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
    const defaults = underOwnNames(settings)
    const facts = readModelFacts(context.modelDir)
    const vocabulary = new Vocabulary(context.modelDir)
    checkBiases(defaults, vocabulary)
    const limits = limitsOf(settings, facts, graph)
    const model = { facts, vocabulary, limits }
    const writer = await openWriter(context, all as Fields<Own>, model)
    const { eos_token = '' } = namedTokens(readJson(context.modelDir, 'tokenizer_config.json'))
    const endTokens = [...facts.endTokens, ...specialIds([eos_token], vocabulary)]
    return {
      maxCachedTokens: limits.cachedTokens,
      prefillTokens: limits.prefillTokens,
      settings: {
        max_output_tokens: limits.usualOutputTokens,
        ...facts.suggested,
        ...defaults,
        temperature: temperatureOf(defaults, facts.suggested),
        max_cached_tokens: limits.cachedTokens,
        prefill_tokens: limits.prefillTokens,
        context_tokens: limits.contextTokens,
        ...writer.settings,
      },
      async begin(request, canStream) {
        const ask = askIn(request)
        const asked = parametersIn(ask.sources)
        if ((asked.best_of ?? Infinity) < (asked.n ?? 1)) {
          throw badRequest(`best_of is ${asked.best_of}, but must be at least n, ${asked.n}.`)
        }
        checkBiases(asked, vocabulary)
        const given = overDefaults(asked, defaults)
        const parameters = { ...facts.suggested, ...given }
        const room = roomFor(parameters, limits)
        const written = await writer.write(ask, parameters, room)
        const temperature = temperatureOf(given, facts.suggested)
        const plan = { parameters, temperature, room, written, endTokens }
        const isStream = canStream && parameters.stream === true
        const isOneText = (parameters.n ?? 1) === 1 && !(isStream && written.isList)
        const form = { isPlain: !ask.body && isOneText, isList: written.isList, isStream }
        const replied = written.prompts.map((ids) => withCandidates(ids, plan, model))
        return new Answer(replied, parameters, form, vocabulary)
      },
    }
  }
  return { architecture: ({ modelDir }) => readModelFacts(modelDir).architecture, open }
}

interface Plan {
  readonly parameters: Parameters
  readonly temperature: number
  readonly room: Room
  readonly written: Written
  readonly endTokens: readonly number[]
}

function withCandidates(ids: readonly number[], plan: Plan, model: Model): RepliedPrompt {
  const { parameters, temperature, written } = plan
  const { facts, vocabulary, limits } = model
  const { n = 1, best_of = 1, seed = randomInt(2 ** 47) } = parameters
  const stopWords = parameters.stopping_words ?? written.stopWords ?? []
  const candidateCount = Math.max(n, best_of)
  const replyRules = {
    mostTokens: ids.length === 0 ? 0 : plan.room.outputTokens(ids.length, candidateCount),
    // A special token has no text to match.
    endTokens: new Set([...plan.endTokens, ...specialIds(stopWords, vocabulary)]),
    forcedToken: facts.forcedToken,
    stopWords,
    trimsStart: written.trimsStart ?? false,
    needsLikelihood: best_of > n && !parameters.reward_model,
  }
  const seenTokens = new Set(limits.hasEncoder ? [facts.architecture.startToken ?? 0] : ids)
  const samplerRules = { parameters, temperature, bannedTokens: facts.bannedTokens, seenTokens }
  const before = written.isContinued ? ids.slice(-1) : []
  const candidates = Array.from({ length: candidateCount }, (_, index) => {
    const sampler = new Sampler(samplerRules, new Dice(seed, index))
    return new Reply(replyRules, sampler, new TokenReader(vocabulary, before))
  })
  return { ids, mostTokens: ids.length + replyRules.mostTokens, candidates }
}

/** Ids from another model's tokenizer would be passed over without a sign. */
function checkBiases({ logit_bias = {} }: Parameters, vocabulary: Vocabulary): void {
  const stranger = Object.keys(logit_bias).find((id) => !vocabulary.has(Number(id)))
  if (stranger === undefined) return
  throw badRequest(`logit_bias names the token ${stranger}, which this model's tokenizer lacks.`)
}

function specialIds(tokens: readonly string[], vocabulary: Vocabulary): number[] {
  return tokens.flatMap((it) => vocabulary.idOf(it) ?? []).filter((id) => vocabulary.isSpecial(id))
}
