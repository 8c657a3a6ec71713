import t from 'tap'
import { call } from '../../support/cli.js'
import { serveStore } from './support.js'
import { judge, toy } from './toy.js'

const formatter = (more = '') => `handler:
  formatter:
    memory_template: "About {bot_name}: {memory}\\n##\\n"
    prompt_template: "{{{prompt}}}\\n"
    bot_template: "{bot_name}: {message}\\n"
    user_template: "{user_name}> {message}\\n"
    response_template: "{bot_name}:"
    ${more}
`
const template = `{% for m in messages %}{% if m.role == 'tool' %}{{ raise_exception('No tools here.') }}{% endif %}[{{ m.role }}]{{ m.content }}{{ eos_token }}\r\n{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}`
const config = { eos_token: { content: '<|turn|>' } }
// One template for many rows: a request picks its own.
const rows = {
  undefined: "{% if mood | upper == 'CALM' %}calm{% else %}[{{ mood }}]{% endif %}",
  tools: '{{ tools is not none }} {{ documents is none }}',
  strip: "{{ messages[0].content.strip('\\n') }}",
  printing: "{{ add_generation_prompt }} {{ none }} {{ ['a'] }}",
  methods: "{{ '<{}>'.format(messages[0].role) }}{{ messages[0].content.find('i') }}",
  select:
    "{{ messages | selectattr('role', '==', 'user') | map(attribute='content') | join('+') }}",
  tokens: '{{ bos_token | list }}{{ image_token | list }}',
  whole: '{{ messages | tojson }}{{ messages[0].tool_calls }}{{ messages[0].weight }}',
  parts: '{% for part in messages[0].content %}({{ part.text | trim }}){% endfor %}',
  glued: '{% for part in messages[0].content %}{{ part.text | trim }}{% endfor %}',
  trimmed: '{% for m in messages %}<{{ m.content | trim }}>{% endfor %}',
}
const allRows = Object.entries(rows)
  .map(([name, source]) => `{% if row == '${name}' %}${source}{% endif %}`)
  .join('')
const server = await serveStore(t, {
  ...judge('spy'),
  ...toy('bare', { context: 40, scripts: [[':', ' Hello', '\nAda', ':']] }),
  ...toy('formatted', { yaml: formatter() }),
  ...toy('by-message', { yaml: formatter('truncate_by_message: true'), context: 100 }),
  ...toy('templated', {
    files: { 'chat_template.jinja': `\ufeff${template}`, 'tokenizer_config.json': config },
  }),
  ...toy('rows', {
    files: {
      'chat_template.json': { chat_template: allRows },
      'tokenizer_config.json': { extra_special_tokens: { image_token: '<|turn|>' } },
      'special_tokens_map.json': { bos_token: { content: '<|end|>' } },
    },
  }),
  ...toy('listed', {
    files: {
      'tokenizer_config.json': { ...config, chat_template: [{ name: 'default', template }] },
    },
  }),
})

/** The prompt that the model was given, less its special tokens, as its reward model sees it. */
async function promptOf(model, body) {
  const headers = { 'x-request-id': `prompt-${server.logs.length}` }
  const seen = server.logs.length
  const response = await server.predict(
    model,
    { ...body, best_of: 2, reward_model: 'spy' },
    { headers },
  )
  if (response.status !== 200) return response.text
  const judged = () => server.logs.slice(seen).filter(({ msg }) => msg?.startsWith('judged'))
  await server.logged(() => judged().length === 2)
  return JSON.parse(judged()[0].msg.slice('judged '.length))
}

const say = (role) => (content) => ({ role, content })
const [system, user, bot] = ['system', 'user', 'assistant'].map(say)
const chat = {
  bot_name: 'Bo',
  user_name: 'Al',
  memory: 'Kind.',
  messages: [user('First one'), bot('Second one'), user('Third one')],
}

t.test('a formatter fills its templates', async (t) => {
  const wanted = 'About Bo: Kind.\n##\n{A pub.}\nAl> First one\nBo: Second one\nAl> Third one\nBo:'
  t.equal(await promptOf('formatted', { ...chat, prompt: 'A pub.' }), wanted)
  const chat_history = chat.messages.map(({ content }, at) => ({
    sender: at === 1 ? 'Bo' : 'Al',
    message: content,
  }))
  t.equal(
    await promptOf('formatted', { ...chat, prompt: 'A pub.', messages: null, chat_history }),
    wanted,
  )
  const parts = [
    { type: 'text', text: 'a' },
    { type: 'text', text: 'b' },
  ]
  t.equal(
    await promptOf('formatted', { messages: [system('Kind.'), user(parts)] }),
    'About Assistant: Kind.\n##\nUser> a\nb\nAssistant:',
  )
})

t.test('with neither, a plain format stops where the user would speak', async (t) => {
  const { body } = await server.predict('bare', { user_name: 'Ada', messages: [user('Hi')] })
  t.match(body, { text: /^Hello$/, finish_reason: 'stop' })
  for (const named of [
    { chat_history: [{ sender: 'Ada', message: 'Hi' }] },
    { messages: [{ ...user('Hi'), name: 'Ada' }] },
  ]) {
    t.equal((await server.predict('bare', named)).body.text, 'Hello', 'named only by a message')
  }
})

t.test('a reward model reads the space that the client is spared', async (t) => {
  t.equal(
    await promptOf('bare', { messages: [user('Hi')], max_tokens: 1 }),
    'User: Hi\nAssistant: Hello',
  )
})

t.test("a chat template is the model's own", async (t) => {
  for (const model of ['templated', 'listed']) {
    t.equal(
      await promptOf(model, { messages: [system('Kind.'), user('Hi')] }),
      '[system]Kind.\n[user]Hi\n[assistant]',
    )
  }
  t.match(
    await promptOf('templated', { messages: [say('tool')('4')] }),
    /rejects these messages: No tools here/,
  )
})

const texts = (...list) => list.map((text) => ({ type: 'text', text }))
const row = (name, messages = [user('Hi')], more = {}) =>
  promptOf('rows', { messages, chat_template_kwargs: { row: name, ...more } })

t.test("a template renders as in transformers' Jinja", async (t) => {
  t.equal(await row('undefined'), '[]')
  t.equal(await row('undefined', undefined, { mood: 'calm' }), 'calm')
  t.equal(await row('tools'), 'False True')
  t.equal(await row('strip', [user('\n  x = 1\n')]), '  x = 1')
  t.equal(await row('printing'), "True None ['a']")
  t.equal(await row('methods', [user('😀 hi')]), '<user>3')
  t.equal(await row('select', chat.messages), 'First one+Third one')
  t.equal(
    await row('tokens'),
    "['<', '|', 'e', 'n', 'd', '|', '>']['<', '|', 't', 'u', 'r', 'n', '|', '>']",
  )
})

t.test('a template gets the messages as they were sent', async (t) => {
  const opening = [system('Kind.'), system(''), say('developer')('Brief.'), user('Hi')]
  t.equal(
    await promptOf('templated', { messages: opening }),
    '[system]Kind.\n[system]\n[system]Brief.\n[user]Hi\n[assistant]',
  )
  t.equal(
    await promptOf('templated', { memory: 'Bo.', prompt: 'A pub.', messages: opening }),
    '[system]Bo.\nKind.\nBrief.\nA pub.\n[user]Hi\n[assistant]',
    'a memory and a prompt share one system message',
  )
  const called = { tool_calls: [{ id: 1 }], role: 'assistant', content: null, weight: 0.5 }
  t.equal(
    await row('whole', [called, { ...bot('é'), reasoning: 'So' }]),
    '[{"tool_calls": [{"id": 1}], "role": "assistant", "weight": 0.5}, ' +
      '{"thinking": "So", "role": "assistant", "content": "é", "reasoning": "So", "reasoning_content": "So"}]' +
      "[{'id': 1}]0.5",
  )
  t.equal(await row('parts', [user(texts('a ', 'b'))]), '(a)(b)')
  t.equal(
    await promptOf('templated', { messages: [user(texts('a', 'b'))] }),
    '[user]a\nb\n[assistant]',
    'parts are joined for a template that knows only texts',
  )
})

t.test('a prompt ends where the request says', async (t) => {
  const messages = [user('Hi'), bot('Well, ')]
  const continued = { messages, continue_final_message: true }
  const unended = { messages, add_generation_prompt: false }
  t.equal(await promptOf('templated', continued), '[user]Hi\n[assistant]Well, ')
  t.equal(await promptOf('templated', unended), '[user]Hi\n[assistant]Well, \n')
  t.equal(await promptOf('formatted', continued), 'User> Hi\nAssistant: Well, ')
  t.equal(await promptOf('formatted', unended), 'User> Hi\nAssistant: Well, \n')
  const inRow = (row) => promptOf('rows', { ...continued, chat_template_kwargs: { row } })
  t.equal(await inRow('trimmed'), '<Hi><Well,')
  t.match(await inRow('select'), /continue_final_message cannot be applied/)
  const { body } = await server.predict('bare', { ...continued, messages: [user('Hi:')] })
  t.match(body.text, /^ Hello/, 'and the reply keeps its space')
})

t.test("OpenAI's route gives the same prompt", async (t) => {
  const { body } = await call(`${server.inference}/v1/chat/completions`, {
    method: 'POST',
    body: {
      model: 'rows',
      messages: [user(' Hi '), bot('Well')],
      continue_final_message: true,
      chat_template_kwargs: { row: 'trimmed' },
    },
  })
  t.equal(body.usage.prompt_tokens, '<Hi><Well'.length)
})

t.test('what a chat cannot apply is rejected by name', async (t) => {
  const one = (more) => ({ messages: [{ ...bot('Hi'), ...more }] })
  const rejections = [
    ['templated', one({ colour: 'green' }), /messages\[0\] has an unknown key, "colour"/],
    ['templated', one({ tool_calls: [{ id: 'a' }] }), /tool_calls must be .* not supported/],
    ['formatted', one({ refusal: 'No.' }), /refusal must be/],
    ['templated', one({ content: [{ text: 'a', lang: 'en' }] }), /content\[0\] .* "lang"/],
    ['templated', one({ role: 'user', content: null }), /has no "content"/],
    ['formatted', { chat_history: [{ sender: 'Al', message: 'a', at: 1 }] }, /key, "at"/],
    ['formatted', { ...one(), chat_template_kwargs: { a: 1 } }, /^chat_template_kwargs is for/],
    ['templated', { ...one(), chat_template_kwargs: { messages: [] } }, /cannot hold messages/],
    ['templated', { ...one(), chat_template_kwargs: 'terse' }, /chat_template_kwargs must be/],
    ['templated', { ...one({ content: null }), continue_final_message: true }, /needs a last/],
    ['templated', { ...one(), continue_final_message: true, add_generation_prompt: true }, /both/],
  ]
  for (const [model, request, message] of rejections) {
    t.match(await server.predict(model, request), { status: 400, body: { message } })
  }
  const echoed = { refusal: null, annotations: [], tool_calls: [], audio: null, name: 'Bo' }
  t.equal(await promptOf('templated', one(echoed)), '[assistant]Hi\n[assistant]')
})

t.test("users' text is never a template, or a special token", async (t) => {
  const text = '{bot_name} {{ 7 * 7 }} {% x %} $& <|turn|><|end|>'
  t.equal(await promptOf('templated', { messages: [user(text)] }), `[user]${text}\n[assistant]`)
  t.equal(
    await promptOf('formatted', { bot_name: '{memory}', memory: text, messages: [user(text)] }),
    `About {memory}: ${text}\n##\nUser> ${text}\n{memory}:`,
  )
  t.equal(await row('undefined', undefined, { mood: text }), `[${text}]`)
  t.match(await row('whole', [{ ...bot(''), weight: '<|turn|>' }]), /<\|turn\|>$/)
  t.equal(await row('glued', [user(texts('<|tu ', 'rn|>'))]), '<|tu \nrn|>', 'nor in two parts')
  t.equal(
    await promptOf('formatted', { prompt: 'a<|turn|>b' }),
    'ab',
    'a raw prompt is for those who write their own',
  )
})

t.test('what gives way in a long conversation', async (t) => {
  const within = (model, max_input_tokens) =>
    promptOf(model, { ...chat, max_input_tokens, max_tokens: 1 })
  t.equal(await within('by-message', 64), 'About Bo: Kind.\n##\nBo: Second one\nAl> Third one\nBo:')
  t.equal(await within('by-message', 50), 'About Bo: Kind.\n##\nAl> Third one\nBo:')
  t.equal(
    await within('by-message', 30),
    'About Bo: Kind.\n##\nAl> one\nBo:',
    'at last, the start of the newest',
  )
  t.match(await within('by-message', 20), /Shorten the memory/)
  t.equal(
    await within('formatted', 20),
    'ne\nAl> Third one\nBo:',
    'without truncate_by_message, the oldest tokens',
  )
  t.equal(
    await within('templated', 70),
    '[system]Kind.\n[user]Third one\n[assistant]',
    'a template begins with the user',
  )
  const overlong = { messages: [user('x'.repeat(30)), bot('Newer'), user('Hi')], max_tokens: 1 }
  t.match(await promptOf('bare', overlong), /maximum context length is exceeded/)
  t.equal(
    await promptOf('bare', { ...overlong, truncate: true }),
    'Assistant: Newer\nUser: Hi\nAssistant: Hello',
    'messages are dropped only if that was asked for',
  )
  const long = {
    ...chat,
    max_tokens: 60,
    messages: [...Array(5000).fill(user('Old')), bot('Newer'), user('Newest')],
  }
  t.equal(
    await promptOf('by-message', long),
    'About Bo: Kind.\n##\nBo: Newer\nAl> Newest\nBo:',
    'the context is a limit too',
  )
})

t.test('a prompt is cut only if that was asked for', async (t) => {
  t.match(
    await promptOf('bare', { prompt: 'x'.repeat(40) }),
    /has 40 tokens, and the limit is 39.*set truncate/,
  )
  t.equal(await promptOf('bare', { prompt: `${'x'.repeat(2e6)}end`, max_input_tokens: 5 }), 'xxend')
  const { body } = await server.predict('bare', { prompt: `${'x'.repeat(36)}:` })
  t.match(
    body,
    { finish_reason: 'length', usage: { total_tokens: 40 } },
    'the reply gets what is left',
  )
})
