import t from 'tap'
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
const server = await serveStore(t, {
  ...judge('spy'),
  ...toy('bare', { context: 40, scripts: [[':', ' Hello', '\nAda', ':']] }),
  ...toy('formatted', { yaml: formatter() }),
  ...toy('by-message', { yaml: formatter('truncate_by_message: true'), context: 100 }),
  ...toy('templated', {
    files: { 'chat_template.jinja': `\ufeff${template}`, 'tokenizer_config.json': config },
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
  const answer = await server.predict(
    model,
    { ...body, best_of: 2, reward_model: 'spy' },
    { headers },
  )
  if (answer.status !== 200) return answer.text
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

t.test('a reward model reads the space that the caller is spared', async (t) => {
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
    /refuses these messages: No tools here/,
  )
})

t.test("users' text is never a template, or a special token", async (t) => {
  const text = '{bot_name} {{ 7 * 7 }} {% x %} $& <|turn|><|end|>'
  t.equal(await promptOf('templated', { messages: [user(text)] }), `[user]${text}\n[assistant]`)
  t.equal(
    await promptOf('formatted', { bot_name: '{memory}', memory: text, messages: [user(text)] }),
    `About {memory}: ${text}\n##\nUser> ${text}\n{memory}:`,
  )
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
