import { buckets, perVersion, type Sample, type SeriesDefinition } from './series.js'
import type { TokenTally } from './token-tally.js'

const perGenerator = (read: (tokens: TokenTally) => Sample[] | number): SeriesDefinition['read'] =>
  perVersion(({ tokens }) => {
    const value = tokens === undefined ? [] : read(tokens)
    return typeof value === 'number' ? [{ labels: {}, value }] : value
  })

/** The metrics of models that generate text. */
export const tokenSeries: readonly SeriesDefinition[] = [
  {
    name: 'ortserve_prompt_tokens_total',
    type: 'counter',
    help: 'Tokens of prompts that were read.',
    read: perGenerator(({ prompt }) => prompt),
  },
  {
    name: 'ortserve_generated_tokens_total',
    type: 'counter',
    help: 'Tokens that were generated, for every candidate.',
    read: perGenerator(({ generated }) => generated),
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
    read: perGenerator(({ cache }) => cache.held),
  },
  {
    name: 'ortserve_cache_budget_tokens',
    type: 'gauge',
    help: "Tokens that the workers' key-value caches may hold.",
    read: perGenerator(({ cache }) => cache.budget),
  },
]
