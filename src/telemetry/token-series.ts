import {
  buckets,
  one,
  perVersion,
  type Read,
  type Sample,
  type SeriesDefinition,
} from './series.js'
import type { TokenTally } from './token-tally.js'

const perGenerator = (read: (tokens: TokenTally) => Sample[]): Read =>
  perVersion(({ tokens }) => (tokens === undefined ? [] : read(tokens)))

/** The metrics of models that generate text. */
export const tokenSeries: readonly SeriesDefinition[] = [
  {
    name: 'ortserve_prompt_tokens_total',
    type: 'counter',
    help: 'Tokens of prompts that were read.',
    read: perGenerator(({ prompt }) => one(prompt)),
  },
  {
    name: 'ortserve_generated_tokens_total',
    type: 'counter',
    help: 'Tokens that were generated, for every candidate.',
    read: perGenerator(({ generated }) => one(generated)),
  },
  {
    name: 'ortserve_time_to_first_token_seconds',
    type: 'histogram',
    help: "Time from entering the queue to a request's first token.",
    read: perGenerator(({ timeToFirst }) => buckets(timeToFirst)),
  },
  {
    name: 'ortserve_tokens_per_second',
    type: 'histogram',
    help: "Each request's speed after its first token.",
    read: perGenerator(({ rate }) => buckets(rate)),
  },
  {
    name: 'ortserve_cache_tokens',
    type: 'gauge',
    help: "Tokens in the workers' key-value caches.",
    read: perGenerator(({ cache }) => one(cache.held)),
  },
  {
    name: 'ortserve_cache_budget_tokens',
    type: 'gauge',
    help: "Tokens that the workers' key-value caches may hold.",
    read: perGenerator(({ cache }) => one(cache.budget)),
  },
]
