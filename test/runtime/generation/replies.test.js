import t from 'tap'
import { tokenizerFiles, toyModel } from '../../handlers/support/text-models.js'
import { call } from '../../support/cli.js'
import { metricValue } from '../../support/control.js'
import { modelFolder } from '../../support/files.js'
import { asJob, jobResult, workflowFolder } from '../../support/workflows.js'
import { expected, generator, jsonLines, serveStore } from './support.js'
import { judge, toy } from './toy.js'

const smile = [...Buffer.from('😀')]
const design = {
  scripts: [
    ['1', 'One', ' two', '\nUs', 'er:', ' three'],
    ['2', ' caf', [0xc3], [0xa9, 32, smile[0]], smile.slice(1, 3), [smile[3], 33]],
    ['3', 'Over', '<|turn|>', ' and out'],
  ],
  odds: { '?': { ' bad': 0.6, ' film': 0.3, ' good': 0.1 } },
}
const labels = { 'config.json': { id2label: { 0: 'negative', 1: 'positive' } } }
const server = await serveStore(
  t,
  {
    ...toy('toy', design),
    ...toy('tuned', {
      ...design,
      yaml: 'handler: {best_of: 64, reward_model: mood, stopping_words: [two]}',
    }),
    ...toy('switched', { ...design, yaml: 'handler: {do_sample: false, stop: two}' }),
    ...toy('cold', { ...design, yaml: 'handler: {temperature: 0, max_tokens: 1}' }),
    ...generator('french', 't5', {
      handler: 'translation',
      yaml: 'batchSize: 4\nmaxBatchDelay: 1\nhandler: {target_language: fr, max_tokens: 24, truncate: true}',
    }),
    ...generator('t5', 't5', { yaml: 'handler: {max_output_tokens: 24, truncate: true}' }),
    ...judge(
      'length',
      '(text) => text.endsWith("film") ? { size: 5, other: 0 } : { size: 1, other: 2 }',
    ),
    ...judge('broken', '() => new Error("Out of order.")'),
    ...modelFolder('store/mood', {
      handler: 'text_classifier',
      onnx: toyModel(['logits']),
      files: { ...tokenizerFiles, ...labels },
    }),
    ...workflowFolder(
      'flows/shout',
      'models: {write: {url: toy}}\ndag: {ask: [write], write: [shout]}',
      `export const ask = ({ body }) => ({ prompt: String(body), stream: true, max_tokens: 2 })
       export const shout = ({ body }) => body.text.toUpperCase()`,
    ),
  },
  ['--workflow-store', 'flows', '--set', 'load_workflows=shout'],
)
const ask = async (body) => (await server.predict('toy', body)).body
const usage = (read, written) => ({
  prompt_tokens: read,
  completion_tokens: written,
  total_tokens: read + written,
})

t.test('text gets text, and JSON gets JSON', async (t) => {
  t.equal(await ask('say 1'), 'One two\nUser: three')
  t.strictSame(await ask({ prompt: 'say 1' }), {
    text: 'One two\nUser: three',
    finish_reason: 'stop',
    usage: usage(5, 6),
  })
  t.strictSame(await ask({ inputs: '1', parameters: { max_new_tokens: 2 } }), {
    text: 'One two',
    finish_reason: 'length',
    usage: usage(1, 2),
  })
  t.strictSame(await ask(['3', '2']), ['Over and out', ' café 😀!'])
  t.strictSame(await ask([]), [])
  t.equal((await server.predict('toy?max_output_tokens=1', '1')).text, 'One')
  const tensor = { inputs: [{ name: 'input', datatype: 'BYTES', shape: [2], data: ['3', '2'] }] }
  const { body } = await call(`${server.inference}/v2/models/toy/infer`, {
    method: 'POST',
    body: tensor,
  })
  t.strictSame(body.outputs[0].data, ['Over and out', ' café 😀!'], 'Open Inference')
})

t.test('a text that curl calls a form sets no parameters', async (t) => {
  const headers = { 'content-type': 'application/x-www-form-urlencoded' }
  const send = async (path, body) => (await server.predict(path, body, { headers })).text
  t.equal(await send('toy?max_tokens=2', 'Stop = see x?a&n=2&stop=two&b=1'), 'One two')
  t.equal(await send('toy', 'prompt=1&stop=two'), 'One ', 'a real form does')
})

t.test('a stopping word ends the text across token borders, and never shows', async (t) => {
  t.match(await ask({ prompt: '1', stopping_words: ['\nUser:'] }), {
    text: /^One two$/,
    finish_reason: 'stop',
    usage: usage(1, 4),
  })
  const events = jsonLines(await ask({ prompt: '1', stop: ['o\nUser', 'e t!'], stream: true }))
  t.strictSame(events, [
    { index: 0, text: 'On' },
    { index: 0, text: 'e tw' },
    { index: 0, finish_reason: 'stop' },
    { usage: usage(1, 4) },
  ])
  t.equal(
    (await ask({ prompt: '1', stop: '\nUser:', max_tokens: 3 })).text,
    'One two\nUs',
    'a false start is given back',
  )
  t.equal((await ask({ prompt: '3', stop: '<|turn|>' })).text, 'Over', 'a special token')
  t.equal(
    (await server.predict('tuned', { prompt: '1', best_of: 1 })).body.text,
    'One ',
    "the model's",
  )
  t.match((await server.predict('tuned', { prompt: '1', best_of: 1, stop: [] })).body.text, /three/)
})

t.test('a stream holds a character back until it is whole', async (t) => {
  const texts = jsonLines(await ask({ prompt: '2', stream: true })).flatMap(
    ({ text }) => text ?? [],
  )
  t.strictSame(texts, [' caf', 'é ', '😀!'])
  const plain = await server.predict('toy?stream=true', '2')
  t.strictSame([plain.text, plain.headers.get('transfer-encoding')], [' café 😀!', 'chunked'])
})

t.test('candidates are drawn from the model, after one pass over the prompt', async (t) => {
  const read = async () =>
    metricValue(await server.scrape(), 'ortserve_prompt_tokens_total', { model_name: 'toy' })
  const before = await read()
  const { choices } = await ask({ prompt: 'Well?', n: 128, seed: 3 })
  t.equal((await read()) - before, 5)
  const share = (word) => choices.filter(({ text }) => text === word).length / 128
  for (const [word, odds] of Object.entries(design.odds['?']))
    t.ok(Math.abs(share(word) - odds) < 0.1, word)
})

t.test("a request's word on sampling outranks the model's", async (t) => {
  const kinds = async (model, more) => {
    const { body } = await server.predict(model, { prompt: '?', n: 64, seed: 3, ...more })
    return new Set(body.choices.map(({ text }) => text)).size
  }
  for (const model of ['switched', 'cold']) {
    t.equal(await kinds(model), 1)
    t.equal(await kinds(model, { temperature: 1 }), 3)
    t.equal(await kinds(model, { do_sample: true }), 3)
    t.equal(await kinds(model, { temperature: 1, do_sample: false }), 1)
  }
})

t.test("a model's defaults may have OpenAI's names", async (t) => {
  t.equal((await server.predict('switched', '1')).text, 'One ')
  t.equal((await server.predict('cold', '1')).text, 'One')
  t.equal((await server.predict('cold?max_output_tokens=2', '1')).text, 'One two')
})

t.test('best_of takes the likeliest reply, or the one that the reward model prefers', async (t) => {
  const best = (more) => ask({ prompt: 'Well?', best_of: 64, seed: 1, ...more })
  const likeliest = await best()
  t.match(likeliest, { text: ' bad', usage: usage(5, 128) })
  t.ok(Math.abs(likeliest.score - Math.log(0.6) / 2) < 1e-6, 'the mean over the word and the end')
  t.equal((await best({ reward_model: 'mood' })).text, ' good', 'a classifier')
  t.match(await best({ reward_model: 'length', reward_label: 'size' }), { text: ' film', score: 5 })
  t.equal(
    (await server.predict('tuned', { prompt: '?', seed: 1 })).body.text,
    ' good',
    'by default',
  )
  const streamed = jsonLines(await best({ reward_model: 'mood', stream: true }))
  t.match(streamed, [{ text: ' good' }, { finish_reason: 'stop' }, { usage: {} }])
  t.match((await best({ reward_model: 'mood', n: 2 })).choices, [
    { text: ' good' },
    { text: ' good' },
  ])
})

t.test('a reward model cuts a long pair only if that was asked for', async (t) => {
  const contest = { prompt: `${'the '.repeat(600)}?`, best_of: 2, reward_model: 'mood' }
  t.match(await ask(contest), { code: 400, message: /reward_model "mood".* \d+ tokens.*limit is/ })
  t.match(await ask({ ...contest, truncate: true }), { finish_reason: 'stop', score: Number })
})

t.test('bad requests are rejected with their cause', async (t) => {
  const contest = { prompt: '?', best_of: 2 }
  const cases = [
    [{ prompt: '1', temperature: -1 }, /temperature must be a number, 0 or more, not -1/],
    [{ prompt: '1', top_p: 90 }, /top_p must be a number from 0 to 1/],
    [
      { prompt: '1', maxOutputTokens: 3 },
      /unknown key, "maxOutputTokens"\. Did you mean max_output_tokens/,
    ],
    [{ prompt: '1', parameters: { temprature: 1 } }, /Did you mean temperature/],
    [{ prompt: '1', n: 3, best_of: 2 }, /must be at least n/],
    [{ promt: '1' }, /under "prompt"/],
    [{ prompt: [[1, 2]] }, /Token ids are not taken/],
    [{ prompt: '' }, /prompt is empty/],
    [{ prompt: '1', logit_bias: { 50256: -100 } }, /logit_bias names the token 50256/],
    [
      { chat_history: [{ sender: 'Al', content: 'a' }] },
      /chat_history\[0\] has an unknown key, "content"/,
    ],
    [{ messages: [] }, /one or more messages/],
    [{ messages: [{ role: 'human', content: 'a' }] }, /messages\[0\] needs .* "role"/],
    [{ messages: [{ role: 'user', content: [{ type: 'image_url' }] }] }, /reads only text/],
    [{ ...contest, reward_model: 'absent' }, /"absent" is not served/],
    [{ ...contest, reward_model: 'toy' }, /generates text/],
    [{ ...contest, reward_model: 'length' }, /Set reward_label/],
  ]
  for (const [body, cause] of cases) {
    const { status, text } = await server.predict('toy', body)
    t.match([status, Object.values(JSON.parse(text)).join(' ')], [400, cause])
  }
  t.match(
    (await server.predict('toy', { ...contest, reward_model: 'broken' })).text,
    /reward_model .*broken.*Out of order/s,
  )
  t.equal(await ask('3'), 'Over and out', 'and the model goes on')
})

t.test('a generator is a job, and a node of a workflow', async (t) => {
  const { body: job } = await server.predict('toy', { prompt: '2' }, asJob)
  t.equal((await jobResult(server, job.id)).body.text, ' café 😀!')
  const { body: streamed } = await server.predict('toy?stream=true', '2', asJob)
  t.equal((await jobResult(server, streamed.id)).text, ' café 😀!')
  t.equal((await server.run('shout', '1')).text, 'ONE TWO')
})

t.test('translation puts the words for its languages before plain text', async (t) => {
  const prompted = async (prompt) => (await server.predict('t5', prompt)).text
  const [french, german] = await Promise.all(
    ['French', 'German'].map((it) => prompted(`translate English to ${it}: The cat`)),
  )
  t.not(french, german)
  t.equal((await server.predict('french', 'The cat\r\n')).text, french)
  t.equal((await server.predict('french?target_language=German', 'The cat')).text, german)
  t.strictSame((await server.predict('french', [' ', 'The cat'])).body, ['', french])
  t.match(
    (await server.predict('french', { text: 'a', target_language: 'ja' })).text,
    /no translation to .*ja.*It has en to de, en to fr/,
  )
  for (const key of ['targetLanguage', 'target_langauge']) {
    const { text } = await server.predict('french', { text: 'a', [key]: 'de' })
    t.match(text, /unknown key, .*Did you mean target_language/)
  }
  t.equal(await prompted(expected.t5[0].prompt), expected.t5[0].text)
})
