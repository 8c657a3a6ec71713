import { symlinkSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { serve } from '../support/cli.js'
import { tempFolder } from '../support/files.js'
import { keyFlags, withInferenceKey } from './support/clients.js'
import { exportedGenerator, greedyReferences } from './support/generators.js'
import { callOpenAi, languages } from './support/openai.js'

const maxTokens = 32
const story =
  'The lighthouse keeper climbed the stairs each night, counted the ships, and wrote their names in a green book. '
const sentences = [
  'Hello.',
  'The house is wonderful.',
  'Where is the nearest railway station, please?',
  story.repeat(3).trim(),
]
const user = (content) => ({ role: 'user', content })
const accented = [user('Repeat this exactly: 😀🎉 café à Zürich')]
const cases = {
  distilgpt2: ['Hi', 'Once upon a time', 'Le café est très', story.repeat(12).trim()].map(
    (prompt) => ({ prompt }),
  ),
  't5-small': sentences.map((text) => ({ text, prompt: `translate English to French: ${text}` })),
  smollm2: [
    { messages: accented },
    {
      messages: [{ role: 'system', content: 'Be brief.' }, user('What is the capital of France?')],
    },
    {
      messages: [
        user(story.repeat(7)),
        { role: 'assistant', content: 'I see.' },
        user('What colour is the book?'),
      ],
    },
    { prompt: 'def fibonacci(n):' },
  ],
}

const steered = [
  { no_repeat_ngram_size: 2, min_new_tokens: 24 },
  { repetition_penalty: 1.3, encoder_repetition_penalty: 1.5, encoder_no_repeat_ngram_size: 3 },
  { bad_words_ids: [[11], [286, 262], [325, 4053]], begin_suppress_tokens: [286, 3, 312] },
  {
    sequence_bias: [
      [[13, 198], -9.5],
      [[5], -4.5],
    ],
    min_length: 20,
    forced_eos_token_id: 1,
  },
  { exponential_decay_length_penalty: [3, 1.1], forced_bos_token_id: 312, suppress_tokens: [259] },
]
for (const asked of [cases.distilgpt2, cases['t5-small']]) {
  asked.push(...steered.map((parameters) => ({ ...asked[1], parameters })))
}

const references = await greedyReferences(t, cases, maxTokens)
const cwd = tempFolder(t, {
  'french/model-config.yaml': 'batchSize: 4\nmaxBatchDelay: 500\nhandler: {target_language: fr}',
})
for (const name of ['distilgpt2', 't5-small'])
  symlinkSync(await exportedGenerator(name), join(cwd, name))
const translating = ['--handler', 'translation', '--extra-files', 'french/model-config.yaml']
const [server, translator] = await Promise.all([
  serve(t, ['distilgpt2', 'smollm2=hf://HuggingFaceTB/SmolLM2-135M-Instruct', ...keyFlags], {
    cwd,
  }),
  serve(t, ['t5-small', ...translating, ...keyFlags], { cwd }),
])

for (const [name, asked] of Object.entries(cases)) {
  const ask = async ({ text, prompt, messages, parameters }, more) => {
    const body = { prompt: text ?? prompt, messages, parameters, max_tokens: maxTokens, ...more }
    return (await (text ? translator : server).predict(name, body, withInferenceKey)).body
  }
  const summary = ({ text, usage }) => [text, usage?.prompt_tokens, usage?.completion_tokens]
  const wanted = references[name].map(({ text, promptIds, ids }) => [
    text,
    promptIds.length,
    ids.length,
  ])

  t.test(`${name} writes what transformers writes`, async (t) => {
    for (const [at, it] of asked.entries())
      t.strictSame(summary(await ask(it)), wanted[at], 'alone')
    const seeded = () => ask(asked[1], { seed: 7, temperature: 1, top_p: 0.9 })
    const alone = await seeded()
    const [loaded, ...responses] = await Promise.all([
      seeded(),
      ...[...asked, ...asked].map((it) => ask(it)),
    ])
    t.strictSame(responses.map(summary), [...wanted, ...wanted], 'under load')
    t.strictSame(loaded, alone, 'and a seed gives the same text under load')
  })
}

t.test('plain English gets plain French', async (t) => {
  const { text } = await translator.predict('t5-small', sentences[1], withInferenceKey)
  t.equal(text, 'La maison est merveilleuse.')
})

for (const language of languages) {
  t.test(`OpenAI's ${language} client`, async (t) => {
    const [{ text, promptIds, ids }] = references.smollm2
    const chat = (more) => ({
      method: 'chat.completions.create',
      argument: {
        model: 'smollm2',
        messages: accented,
        max_completion_tokens: maxTokens,
        ...more,
      },
    })
    const { whole, streamed, completed, overlong } = await callOpenAi(language, server, {
      whole: chat(),
      streamed: chat({ stream: true, stream_options: { include_usage: true } }),
      completed: {
        method: 'completions.create',
        argument: { model: 'distilgpt2', prompt: 'Once upon a time', max_tokens: maxTokens },
      },
      overlong: chat({ stream: true, messages: [user(story.repeat(500))] }),
    })
    t.match(text, /🎉.*é/su, 'the reply has what a careless stream would break')
    t.equal(whole.result.choices[0].message.content, text)
    const pieces = streamed.result.flatMap(({ choices }) => choices[0]?.delta.content || [])
    t.equal(pieces.join(''), text)
    t.ok(pieces.length > 3 && pieces.every((it) => it.isWellFormed() && !it.includes('\ufffd')))
    t.match(streamed.result.at(-1).usage, {
      prompt_tokens: promptIds.length,
      completion_tokens: ids.length,
    })
    t.match(completed.result.choices, [
      { text: references.distilgpt2[1].text, finish_reason: 'length' },
    ])
    t.match(overlong, {
      error: { kind: 'BadRequestError', code: 'context_length_exceeded' },
      tries: 1,
    })
  })
}
