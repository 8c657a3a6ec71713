// A model's generation keys and a request's fields: each is applied, or named.
import t from 'tap'
import { call } from '../../support/cli.js'
import { grpcClient, requestFor } from '../../support/grpc-client.js'
import { workflowFolder } from '../../support/workflows.js'
import { fixtureFiles, generator, jsonLines, serveStore } from './support.js'
import { toy } from './toy.js'

const [a, b, c, end] = [97, 98, 99, 256]
const ranked = { a: 0.5, b: 0.3, c: 0.15, d: 0.05 }
const wide = Array.from({ length: 200 }, (_, at) => [`w${at}`, 1 - at / 1000])
/** After a letter a > b > c > d, and never the end. After "!" and "x" the end is likeliest. */
const design = {
  context: 64,
  scripts: [['1', 'One', ' two']],
  odds: {
    ...Object.fromEntries([...'?abcd'].map((it) => [it, ranked])),
    ...Object.fromEntries([...'!x'].map((it) => [it, { '<|end|>': 0.6, x: 0.4 }])),
  },
}
const config = { eos_token_id: end, max_position_embeddings: 64 }
const t5Config = JSON.parse(fixtureFiles('t5')['config.json'])
Object.assign(t5Config.task_specific_params.translation_en_to_fr, { max_length: 6, num_beams: 4 })

const server = await serveStore(
  t,
  {
    ...toy('toy', design),
    ...toy('sampled', {
      odds: { '?': Object.fromEntries(wide) },
      files: { 'generation_config.json': { do_sample: true } },
    }),
    ...toy('stated', {
      ...design,
      files: {
        'generation_config.json': {
          ...{ no_repeat_ngram_size: 2, min_new_tokens: 3, max_length: 7, top_h: null },
          ...{ num_beams: 4, colour: 'green', use_cache: true, guidance_scale: 1 },
        },
        'config.json': {
          ...config,
          suppress_tokens: [a],
          task_specific_params: { 'text-generation': { do_sample: true } },
        },
      },
    }),
    ...toy('legacy', {
      ...design,
      yaml: 'handler: {truncate: true}',
      files: { 'config.json': { ...config, suppress_tokens: [a], max_length: 20 } },
    }),
    ...toy('genai', {
      ...design,
      files: {
        'genai_config.json': {
          model: { context_length: 9, eos_token_id: [end, c] },
          search: { max_length: 9, no_repeat_ngram_size: 2, top_k: 1, early_stopping: true },
        },
      },
    }),
    ...generator('t5', 't5', { handler: 'translation', files: { 'config.json': t5Config } }),
    ...workflowFolder(
      'flows/flow',
      'models: {t: {model: t5}}\ndag: {pass: [t]}',
      'export const pass = () => "The cat"',
    ),
  },
  ['--workflow-store', 'flows', '--set', 'load_workflows=flow'],
)
const post = (path, body, headers) =>
  call(`${server.inference}/${path}`, { method: 'POST', body, headers })
const textOf = async (model, body) =>
  (await server.predict(model, { prompt: '?', ...body })).body.text
const warningOf = async (model) =>
  (await server.logged((it) => it.model === model && /not applied/.test(it.msg))).msg
const messages = [{ role: 'user', content: 'Hi' }]

t.test('generation_config.json is applied, and what cannot be is named', async (t) => {
  t.equal(await textOf('stated'), 'aabaca', 'max_length counts the prompt')
  t.equal(await textOf('stated', { prompt: '!', no_repeat_ngram_size: 0 }), 'xxx')
  t.equal(await textOf('stated', { max_tokens: 8, no_repeat_ngram_size: 0 }), 'aaaaaaaa')
  t.equal(await textOf('stated', { prompt: '!', min_length: 2 }), 'x', 'a request outranks it')
  t.match((await server.predict('stated', { prompt: 'a'.repeat(7) })).text, /7 tokens.*max_length/)
  t.strictSame((await warningOf('stated')).match(/\w+(?=: )/g).slice(1), [
    'num_beams',
    'colour',
    'suppress_tokens',
    'do_sample',
  ])
})

t.test('without it, config.json or genai_config.json is', async (t) => {
  t.equal(await textOf('legacy', { max_tokens: 3 }), 'bbb')
  t.equal((await textOf('legacy')).length, 63, "transformers' own defaults state nothing")
  t.equal(await textOf('genai'), 'aaba')
  t.hasStrict((await server.describe('genai')).handlerSettings, {
    context_tokens: 9,
    top_k: undefined,
  })
})

t.test('do_sample keeps the 50 likeliest tokens, as in transformers', async (t) => {
  const lastRank = async (more) => {
    const { body } = await server.predict('sampled', { prompt: '?', n: 128, seed: 1, ...more })
    return Math.max(...body.choices.map(({ text }) => Number(text.slice(1))))
  }
  const [byDefault, unlimited] = [await lastRank(), await lastRank({ top_k: 0 })]
  t.ok(byDefault > 40 && byDefault < 50 && unlimited > 150, `${byDefault} and ${unlimited}`)
})

t.test("a translation's task gives its limit", async (t) => {
  const { body } = await server.predict('t5', { text: 'The cat', target_language: 'fr' })
  t.hasStrict(body, { finish_reason: 'length', usage: { completion_tokens: 5 } })
  t.match(await warningOf('t5'), "num_beams: 4 in config.json's task translation_en_to_fr")
})

t.test("a request's fields are applied", async (t) => {
  const cases = [
    [{ no_repeat_ngram_size: 2 }, 'aaba'],
    [{ prompt: 'ab?', encoder_no_repeat_ngram_size: 2, suppress_tokens: [a] }, 'bbbb'],
    [{ prompt: 'aa?', encoder_no_repeat_ngram_size: 2 }, 'abab'],
    [{ prompt: 'c?', encoder_repetition_penalty: 9 }, 'cccc'],
    [{ bad_words_ids: [[a, a], [b]] }, 'acac'],
    [{ prompt: '!', bad_words_ids: [[end]] }, ''],
    [{ sequence_bias: [[[a, c], 9]] }, 'acac'],
    [{ begin_suppress_tokens: [a] }, 'baaa'],
    [{ forced_bos_token_id: c, begin_suppress_tokens: [a] }, 'cbaa'],
    [{ prompt: '??', forced_bos_token_id: c }, 'aaaa'],
    [{ forced_eos_token_id: end }, 'aaa', 'length'],
    [{ no_repeat_ngram_size: 2, stop_token_ids: [b] }, 'aa', 'stop'],
    [{ prompt: '!!', min_length: 4 }, 'xx'],
    [{ prompt: '!', min_tokens: 1 }, 'x'],
    [{ prompt: '!', ignore_eos: true, logit_bias: { [end]: 9 }, max_tokens: 1 }, '', 'length'],
    [{ exponential_decay_length_penalty: [1, 3] }, 'aa', 'stop'],
    [{ stop_strings: ['aa'] }, ''],
    [{ max_tokens: null, max_length: 3 }, 'aa'],
  ]
  for (const [fields, text, reason] of cases) {
    const request = { model: 'toy', prompt: '?', max_tokens: 4, ...fields }
    const [choice] = (await post('v1/completions', request)).body.choices
    t.strictSame(
      [choice.text, reason && choice.finish_reason],
      [text, reason],
      JSON.stringify(fields),
    )
  }
})

t.test('any other field is rejected by name', async (t) => {
  const strangers = {
    colour: 'green',
    guided_choice: ['yes', 'no'],
    options: { temperature: 2 },
    num_beams: 4,
    top_logprobs: 2,
    tool_choice: 'required',
    reasoning_effort: 'low',
    return_full_text: true,
    stop_token_ids: [9999],
    input: 'a second prompt',
    max_completion_tokens: 5,
  }
  for (const [key, value] of Object.entries(strangers)) {
    const fields = { max_tokens: 4, [key]: value }
    const responses = [
      await post('v1/chat/completions', { model: 'toy', messages, stream: true, ...fields }),
      await post('v1/completions', { model: 'toy', prompt: '1', ...fields }),
      await server.predict('toy', { inputs: '1', parameters: fields }),
      await server.predict('t5', { text: 'a', ...fields }),
    ]
    t.match(responses, Array(4).fill({ status: 400, text: key }), key)
  }
  const misplaced = [
    ['predictions/toy?colour=green', '1', 'colour'],
    ['predictions/toy', { prompt: '1', memory: 'Kind.' }, 'memory'],
    ['predictions/toy', { prompt: '1', continue_final_message: true }, 'continue_final_message'],
    ['predictions/toy', { prompt: '1', target_language: 'fr' }, 'target_language'],
    ['predictions/toy', { messages, chat_history: [] }, 'chat_history'],
    ['predictions/t5', { text: 'a', messages }, 'messages'],
    ['v1/completions', { model: 'toy', prompt: '1', messages }, 'messages'],
    ['v1/completions', { model: 'toy', prompt: '1', stream_options: { colour: 1 } }, 'colour'],
  ]
  for (const [path, body, key] of misplaced)
    t.match(await post(path, body), { status: 400, text: key })
})

t.test('nulls, and fields that cannot change the response, pass', async (t) => {
  const fields = {
    ...{ model: 'toy', colour: null, tools: null, input: null, suffix: null, logprobs: null },
    ...{ user: 'a', metadata: { k: 'v' }, store: true, service_tier: 'auto', echo: false },
    options: { wait_for_model: true },
    ...{ n: 1, best_of: 1, logit_bias: {}, frequency_penalty: 0, temperature: 0, num_beams: 1 },
  }
  const { body } = await post('v1/completions', { prompt: '1', messages: null, ...fields })
  t.equal(body.choices[0].text, 'One two')
  const unused = { tools: [{ type: 'function' }], tool_choice: 'none' }
  t.equal((await post('v1/chat/completions', { messages, ...fields, ...unused })).status, 200)
})

t.test('a long prompt is rejected with its count, unless truncate asks for the cut', async (t) => {
  const prompt = `${'x'.repeat(99)}1`
  const rejection = { status: 400, text: /has 100 tokens, and the limit is 63.*truncate/ }
  t.match(await server.predict('toy', { prompt }), rejection)
  t.match(await server.predict('toy', ['1', prompt]), rejection)
  t.match(await server.predict('legacy', { prompt, truncate: false }), rejection)
  t.equal(await textOf('toy', { prompt, truncate: true }), 'One two')
  t.equal(await textOf('legacy', { prompt }), 'One two')
  const right = { prompt: `1${prompt}?`, max_input_tokens: 1, truncation_direction: 'right' }
  t.equal(await textOf('toy', right), 'One two')
  const { body } = await server.predict('legacy', { prompt: prompt.slice(-60) })
  t.equal(body.usage.prompt_tokens, 60, 'one that fits stays whole')
  const chat = { model: 'toy', messages: [{ role: 'user', content: prompt }] }
  t.match(await post('v1/chat/completions', chat), { status: 400, text: /has 117 tokens/ })
  t.equal((await post('v1/chat/completions', { ...chat, truncate: true })).status, 200)
})

t.test('a plain text that reaches the token limit is an error, on every route', async (t) => {
  const cut = /cut short at its limit of 6 tokens/
  const tensor = { name: 'input', datatype: 'BYTES', shape: [1], data: ['?'] }
  const grpc = grpcClient(t, server)
  t.match(await server.predict('stated', '?'), { status: 400, text: cut })
  t.match(await server.predict('stated', ['1', '?']), { status: 400, text: /item 1 is cut/ })
  t.match(await post('v2/models/stated/infer', { inputs: [tensor] }), { status: 400, text: cut })
  t.match(await post('v1/models/stated:predict', { instances: ['?'] }), { status: 400, text: cut })
  t.match(await post('invocations?model_name=stated', '?'), { status: 400, text: cut })
  t.match(await grpc.Predictions(requestFor('stated', '?')), { details: cut })
  const streamed = {
    model_name: 'stated',
    input: { prompt: Buffer.from('?'), stream: Buffer.from('true') },
  }
  t.match(await grpc.StreamPredictions(streamed), { texts: [...'aabaca'], details: cut })
  await t.rejects(server.predict('stated?stream=true', '?'), 'an HTTP stream breaks off')
  t.match((await server.run('flow', '')).text, /cut short at its limit of \d+ tokens/)
  t.match(await server.predict('t5?max_tokens=2', 'The cat'), { status: 400, text: /limit of 2/ })

  t.equal((await server.run('flow', { truncate: true })).status, 200)
  t.equal((await server.predict('stated?truncate=true', '?')).text, 'aabaca')
  t.equal(
    (await server.predict('stated?max_tokens=3', '?')).text,
    'aab',
    'a length that was asked for',
  )
  const { text } = await server.predict('stated', { prompt: '?', stream: true })
  t.strictSame(jsonLines(text).at(-2), { index: 0, finish_reason: 'length' })
})
