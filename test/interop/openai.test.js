import t from 'tap'
import { checkClose } from '../handlers/support/serve-models.js'
import { serve } from '../support/cli.js'
import { modelFolder } from '../support/files.js'
import { keyFlags, withInferenceKey } from './support/clients.js'
import { callOpenAi, languages } from './support/openai.js'

const model = 'all-MiniLM-L6-v2'
const files = modelFolder('failing', {
  handler: `export default { handle: (all) => all.map(() => new Error('No.')) }`,
})
const server = await serve(t, [`hf://Xenova/${model}`, 'failing', ...keyFlags], { files })
// More than a batch, so that the list is split.
const texts = ['Cats purr.', '猫 😍', ...Array.from({ length: 70 }, (_, n) => `Page ${n}`)]
const { body: vectors } = await server.predict(model, { inputs: texts }, withInferenceKey)

const embed = (more) => ({
  method: 'embeddings.create',
  argument: { model, input: texts, ...more },
})
const rejections = {
  'a wrong key': [
    { ...embed(), key: 'wrong' },
    { kind: 'AuthenticationError', status: 401, code: 'invalid_api_key' },
  ],
  'an unknown model': [
    embed({ model: 'absent' }),
    { kind: 'NotFoundError', status: 404, code: 'model_not_found', message: /absent/ },
  ],
  'retrieving an unknown model': [
    { method: 'models.retrieve', argument: 'absent' },
    { kind: 'NotFoundError', code: 'model_not_found' },
  ],
  "the model's own token ids": [
    embed({ input: [[101, 7592, 102]] }),
    { kind: 'BadRequestError', type: 'invalid_request_error', message: /token ids/ },
  ],
  'fewer dimensions': [
    embed({ dimensions: 8 }),
    { kind: 'BadRequestError', message: /matryoshka/ },
  ],
  'a handler that fails': [
    embed({ model: 'failing', input: 'a' }),
    { kind: 'InternalServerError', type: 'server_error' },
  ],
}
const calls = {
  list: { method: 'models.list' },
  retrieve: { method: 'models.retrieve', argument: model },
  retrieveInFull: { method: 'models.retrieve', argument: `Xenova/${model}` },
  one: embed({ model: `Xenova/${model}`, input: texts[0] }),
  // The client then asks for base64, and decodes it.
  default: embed(),
  float: embed({ encoding_format: 'float' }),
  base64: embed({ encoding_format: 'base64' }),
  ...Object.fromEntries(Object.entries(rejections).map(([name, [call]]) => [name, call])),
}
const fromBase64 = (text) => [
  ...new Float32Array(new Uint8Array(Buffer.from(text, 'base64')).buffer),
]

for (const language of languages) {
  t.test(`OpenAI's ${language} client`, async (t) => {
    const outcomes = await callOpenAi(language, server, calls)
    const entry = (id) => ({ id, object: 'model', created: Number, owned_by: String })
    t.match(outcomes.list, { result: [model, 'failing'].map(entry) })
    t.match(outcomes.retrieve, { result: entry(model) })
    t.match(outcomes.retrieveInFull, { result: entry(model) })

    const { data, usage } = outcomes.one.result
    checkClose(t, data[0].embedding, vectors[0], 'one text', 1e-5)
    t.strictSame(usage, { prompt_tokens: 6, total_tokens: 6 })
    for (const format of ['default', 'float', 'base64']) {
      const { data } = outcomes[format].result
      const indices = data.map(({ index }) => index)
      t.strictSame(indices, [...texts.keys()], `${format}: the order`)
      const values = data.flatMap(({ embedding: it }) =>
        format === 'base64' ? fromBase64(it) : it,
      )
      checkClose(t, values, vectors.flat(), `${format}: the vectors`, 1e-5)
    }

    for (const [name, [, error]] of Object.entries(rejections)) {
      const wanted = { error: { ...error, requestId: String }, tries: 1 }
      t.match(outcomes[name], wanted, `${name}, with no retry`)
    }
  })
}
