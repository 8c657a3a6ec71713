import t from 'tap'
import { tokenizerFiles, toyModel } from '../../handlers/support/text-models.js'
import { call } from '../../support/cli.js'
import { modelFolder } from '../../support/files.js'
import { workflowFolder } from '../../support/workflows.js'
import { serveStore } from './support.js'
import { toy } from './toy.js'

const dying = `export default { handle: (all) => all.map(async function* () { yield 'Half'; throw new Error('Gone.') }) }`
const server = await serveStore(
  t,
  {
    ...toy('toy', {
      context: 64,
      scripts: [
        [':', ' Olá', ' 😀'],
        ['1', 'One', ' two'],
      ],
    }),
    ...modelFolder('store/dying', { handler: dying }),
    ...modelFolder('store/mood', {
      handler: 'text_classifier',
      onnx: toyModel(['logits']),
      files: tokenizerFiles,
    }),
    ...workflowFolder(
      'flows/guarded',
      'models: {write: {url: toy}}\ndag: {check: [write]}',
      'export const check = ({ body }) => body',
    ),
  },
  ['--workflow-store', 'flows', '--set', 'load_workflows=guarded'],
)
const post = (path, body, init) =>
  call(`${server.inference}/v1/${path}`, {
    method: 'POST',
    body: { model: 'toy', ...body },
    ...init,
  })
const messages = [{ role: 'user', content: 'Hi' }]
const chat = (more, init) => post('chat/completions', { messages, ...more }, init)
const eventsIn = ({ text }) =>
  text
    .split('\n\n')
    .slice(0, -1)
    .map((it) => (it === 'data: [DONE]' ? it : JSON.parse(it.replace(/^data: /, ''))))
const usage = { prompt_tokens: 19, completion_tokens: 3, total_tokens: 22 }

t.test('a whole chat', async (t) => {
  const nulls = { temperature: null, stop: null, seed: null, tools: [], logprobs: false, user: 'a' }
  const { id, created, ...rest } = (
    await chat(nulls, { headers: { 'content-type': 'text/plain' } })
  ).body
  t.match([id, created], [/^chatcmpl-/, Number])
  const message = { role: 'assistant', content: 'Olá 😀', refusal: null }
  t.strictSame(rest, {
    object: 'chat.completion',
    model: 'toy',
    choices: [{ index: 0, message, logprobs: null, finish_reason: 'stop' }],
    usage,
  })
  t.equal((await chat({ max_completion_tokens: 1 })).body.choices[0].finish_reason, 'length')
})

t.test('a streamed chat', async (t) => {
  const response = await chat({ stream: true, stream_options: { include_usage: true } })
  t.equal(response.headers.get('content-type'), 'text/event-stream')
  const events = eventsIn(response)
  t.equal(events.pop(), 'data: [DONE]')
  t.equal(new Set(events.map(({ id, object }) => id + object)).size, 1)
  t.strictSame(
    events.map(({ choices: [choice], usage }) => [choice?.delta, choice?.finish_reason, usage]),
    [
      [{ role: 'assistant', content: '' }, null, null],
      [{ content: 'Olá' }, null, null],
      [{ content: ' 😀' }, null, null],
      [{}, 'stop', null],
      [undefined, undefined, usage],
    ],
  )
  t.notOk(eventsIn(await chat({ stream: true })).some((it) => it.usage !== undefined))
})

t.test('completions number their choices by prompt, and then by candidate', async (t) => {
  const request = { prompt: ['1', ':'], n: 2, temperature: 0 }
  const wanted = ['One two', 'One two', ' Olá 😀', ' Olá 😀']
  const { body } = await post('completions', request)
  t.strictSame(
    body.choices.map(({ index, text }) => [index, text]),
    [...wanted.entries()],
  )
  t.strictSame(body.usage, { prompt_tokens: 2, completion_tokens: 12, total_tokens: 14 })
  const texts = wanted.map(() => '')
  for (const { choices = [] } of eventsIn(
    await post('completions', { ...request, stream: true }),
  )) {
    for (const { index, text } of choices) texts[index] += text
  }
  t.strictSame(texts, wanted)
})

t.test('a workflow that ends in a generator answers too', async (t) => {
  t.match((await chat({ model: 'guarded' })).body, {
    choices: [{ message: { content: 'Olá 😀' } }],
    usage,
  })
  const events = eventsIn(await chat({ model: 'guarded', stream: true }))
  t.equal(events.map((it) => it.choices?.[0].delta.content).join(''), 'Olá 😀')
})

t.test('a failure in the middle of a stream is an event, and no [DONE]', async (t) => {
  const events = eventsIn(await chat({ model: 'dying', stream: true }))
  t.match(events.slice(-2), [
    { choices: [{ delta: { content: 'Half' } }] },
    { error: { message: /Gone/ }, error_code: 'HANDLER_FAILED' },
  ])
})

t.test('rejections come with a status, also for a stream', async (t) => {
  const cases = [
    [
      { messages: [{ role: 'user', content: 'x'.repeat(99) }] },
      400,
      /has 116 tokens, and the limit is 63/,
      'context_length_exceeded',
    ],
    [{ model: 'absent' }, 404, /absent/, 'model_not_found'],
    [{ model: 'mood' }, 400, /generates no text/],
    [{ messages: undefined, prompt: 'a' }, 400, /call \/v1\/completions/],
    [{ tools: [{ type: 'function' }] }, 400, /tools must be .*not supported/],
    [{ response_format: { type: 'json_object' } }, 400, /response_format must be .*not supported/],
    [{ logprobs: true }, 400, /logprobs must be .*not supported/],
    [{ top_p: 2 }, 400, /top_p must be/],
  ]
  for (const [more, status, message, code = null] of cases) {
    t.match(await chat({ stream: true, ...more }), { status, body: { error: { message, code } } })
  }
  t.match((await post('completions', { prompt: [1, 2] })).body.error.message, /Token ids/)
})
