import { symlinkSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { serve } from '../support/cli.js'
import { tempFolder } from '../support/files.js'
import { keyFlags, withInferenceKey } from './support/clients.js'
import { exportedGenerator, greedyReference } from './support/generators.js'
import { callOpenAi, languages } from './support/openai.js'

const mostTokens = 32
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

const references = {}
const cwd = tempFolder(t, {
  'french/model-config.yaml': 'batchSize: 4\nmaxBatchDelay: 500\nhandler: {target_language: fr}',
})
for (const [name, asked] of Object.entries(cases)) {
  symlinkSync(await exportedGenerator(name), join(cwd, name))
  const prompts = asked.map(({ prompt, messages }) => ({ prompt, messages }))
  references[name] = await greedyReference(name, prompts, mostTokens)
}
const translating = ['--handler', 'translation', '--extra-files', 'french/model-config.yaml']
const [server, translator] = await Promise.all([
  serve(t, ['distilgpt2', 'smollm2', ...keyFlags], { cwd }),
  serve(t, ['t5-small', ...translating, ...keyFlags], { cwd }),
])

for (const [name, asked] of Object.entries(cases)) {
  const ask = async ({ text, prompt, messages }, more) => {
    const body = { prompt: text ?? prompt, messages, max_tokens: mostTokens, ...more }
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
    const [loaded, ...answers] = await Promise.all([
      seeded(),
      ...[...asked, ...asked].map((it) => ask(it)),
    ])
    t.strictSame(answers.map(summary), [...wanted, ...wanted], 'under load')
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
        max_completion_tokens: mostTokens,
        ...more,
      },
    })
    const { whole, streamed, completed, overlong } = await callOpenAi(language, server, {
      whole: chat(),
      streamed: chat({ stream: true, stream_options: { include_usage: true } }),
      completed: {
        method: 'completions.create',
        argument: { model: 'distilgpt2', prompt: 'Once upon a time', max_tokens: mostTokens },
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
