// What OpenAI's routes, and reranking, say of themselves.
import type { Schema } from '../../base/core/schema.js'
import { translating } from '../calls/about.js'
import {
  type About,
  aCount,
  aFlag,
  aNumber,
  anObject,
  anything,
  arrayOf,
  aText,
  field,
  json,
  objectOf,
} from '../openapi/operation.js'

const texts: Schema = { anyOf: [aText, arrayOf(aText)] }
const model = objectOf({
  id: aText,
  object: aText,
  created: aCount,
  owned_by: aText,
  name: aText,
  ready: aFlag,
})

/** A body with a `model`, the fields that it `needs`, and others. */
function body(
  needs: Record<string, Schema>,
  others: Record<string, Schema>,
): ReturnType<typeof json> {
  const optional = { model: field('string', 'It may be left out if only one fits.'), ...others }
  return json('The request.', objectOf({ ...needs, ...optional }, Object.keys(optional)))
}

const sampling = {
  stream: aFlag,
  max_tokens: aCount,
  temperature: aNumber,
  top_p: aNumber,
  top_k: aCount,
  min_p: aNumber,
  presence_penalty: aNumber,
  frequency_penalty: aNumber,
  stop: texts,
  seed: aCount,
  n: aCount,
  best_of: aCount,
  truncate: aFlag,
}
const reading = {
  truncate: aFlag,
  truncation_direction: { ...aText, enum: ['left', 'right'] },
  prompt_name: aText,
}
const completion = anything("OpenAI's JSON, or with stream its server-sent events.")
const ranked = objectOf({ results: arrayOf(objectOf({ index: aCount, relevance_score: aNumber })) })

export const aboutOpenAi = {
  models: {
    description: 'Lists the models and workflows.',
    responses: { 200: json('By name.', objectOf({ data: arrayOf(model) })) },
  },
  model: {
    description: 'Says whether a model or a workflow is ready.',
    responses: { 200: json('It is served.', model) },
  },
  embeddings: translating(
    'Gives a vector for each text.',
    body(
      { input: texts },
      { encoding_format: { ...aText, enum: ['float', 'base64'] }, dimensions: aCount, ...reading },
    ),
    json(
      'In the order of the input.',
      objectOf({
        model: aText,
        data: arrayOf(objectOf({ index: aCount, embedding: { anyOf: [arrayOf(aNumber), aText] } })),
        usage: anObject,
      }),
    ),
  ),
  completions: translating('Continues a prompt.', body({ prompt: texts }, sampling), completion),
  chat: translating(
    'Answers a conversation.',
    body({ messages: arrayOf(objectOf({ role: aText, content: aText })) }, sampling),
    completion,
  ),
  rerank: translating(
    'Puts documents in order of their relevance to a query.',
    body(
      { query: aText },
      {
        documents: arrayOf(aText),
        texts: arrayOf(aText),
        top_n: aCount,
        return_documents: aFlag,
        raw_scores: aFlag,
        max_tokens_per_doc: aCount,
        ...reading,
      },
    ),
    json('The best first. For texts, a bare list.', {
      anyOf: [ranked, arrayOf(objectOf({ index: aCount, score: aNumber }))],
    }),
  ),
} satisfies Record<string, About>
