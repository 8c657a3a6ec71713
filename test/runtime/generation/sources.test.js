import { join } from 'node:path'
import t from 'tap'
import { oneWorker, runCli, serve } from '../../support/cli.js'
import { tempFolder } from '../../support/files.js'
import { affine } from '../../support/graphs.js'
import { hubHost } from '../../support/web-host.js'
import { expected, fixtureFiles, fixtures, generator } from './support.js'
import { toy } from './toy.js'

const open = ['--disable-token-auth', '--enable-model-api']

async function checkResponses(t, server, model, fixture) {
  const { prompt, messages, text } = expected[fixture].at(-1)
  t.equal(
    (await server.predict(model, { prompt, messages, max_tokens: 24 })).body.text,
    text,
    model,
  )
}

t.test('a folder, an archive and a hub repository each need no handler named', async (t) => {
  const underOnnx = Object.entries(fixtureFiles('t5')).flatMap(([name, content]) =>
    name.endsWith('.onnx')
      ? ['', '_quantized'].map((suffix) => [
          `onnx/${name.replace('.onnx', `${suffix}.onnx`)}`,
          content,
        ])
      : [[name, content]],
  )
  const hub = await hubHost(t, {
    'org/pair': { task: 'text2text-generation', files: Object.fromEntries(underOnnx) },
    'org/chat': { task: 'text-generation', files: fixtureFiles('llama') },
  })
  const cwd = tempFolder(t)
  const t5 = (name) => join(fixtures, 't5', name)
  const archive = [
    'archive',
    '--model-name',
    'packed',
    '--version',
    '1',
    '--handler',
    'text_generation',
  ]
  const contents = [
    '--serialized-file',
    t5('decoder_model_merged.onnx'),
    '--extra-files',
    ['config.json', 'tokenizer.json'].map(t5).join(),
  ]
  t.match(await runCli([...archive, ...contents], { cwd }), { code: 0 })
  const folders = ['t5', 'gpt2-no-positions'].map((name) => join(fixtures, name))
  const env = {
    HF_ENDPOINT: hub.url,
    HF_HOME: join(cwd, 'hub'),
    XDG_CACHE_HOME: join(cwd, 'cache'),
    HF_HUB_OFFLINE: '',
  }
  const server = await serve(
    t,
    [...folders, 'packed.mar', 'hf://org/pair', 'hf://org/chat', ...open, ...oneWorker],
    { cwd, env },
  )
  const served = {
    t5: 't5',
    'gpt2-no-positions': 'gpt2-no-positions',
    packed: 't5',
    pair: 't5',
    chat: 'llama',
  }
  for (const [model, fixture] of Object.entries(served))
    await checkResponses(t, server, model, fixture)
  t.strictSame(
    hub
      .downloads()
      .filter((it) => it.startsWith('onnx/'))
      .sort(),
    ['onnx/decoder_model_merged.onnx', 'onnx/encoder_model.onnx'],
  )
})

t.test('a model that cannot generate is rejected with the cause and the fix', async (t) => {
  const formatter = (line) => ({ yaml: `handler: {formatter: {${line}}}` })
  const cases = {
    'no-encoder': [
      generator('no-encoder', 't5', { files: { 'encoder_model.onnx': undefined } }),
      /Put the export's encoder_model\.onnx beside it/,
    ],
    'no-cache': [toy('no-cache', { files: { 'model.onnx': affine() } }), /with-past/],
    'no-graph': [generator('no-graph', 'gpt2', { files: { 'model.onnx': undefined } }), /ONNX/],
    'no-tokenizer': [
      generator('no-tokenizer', 'gpt2', { files: { 'tokenizer.json': undefined } }),
      /no tokenizer\.json/,
    ],
    'bad-jinja': [
      toy('bad-jinja', { files: { 'chat_template.jinja': '{% for %}' } }),
      /chat_template\.jinja cannot be read/,
    ],
    'bad-slot': [
      toy('bad-slot', formatter('bot_template: "{name}: {message}"')),
      /bot_template has \{name\}, but can hold only/,
    ],
    'no-slot': [toy('no-slot', formatter('user_template: "You: "')), /lacks \{message\}/],
    'bad-key': [
      toy('bad-key', formatter('bot_templat: "{message}"')),
      /unknown key, .*bot_templat.*Did you mean bot_template/,
    ],
    'bad-value': [
      toy('bad-value', { yaml: 'handler: {top_p: 90}' }),
      /top_p must be a number from 0 to 1/,
    ],
    'bad-language': [
      generator('bad-language', 't5', {
        handler: 'translation',
        yaml: 'handler: {target_language: xx}',
      }),
      /It has en to de, en to fr/,
    ],
  }
  const files = Object.assign({}, ...Object.values(cases).map(([folder]) => folder))
  const server = await serve(t, ['--model-store', 'store', ...open], { files })
  for (const [name, [, cause]] of Object.entries(cases)) {
    t.match(
      (await server.manage('POST', `/models?url=${name}&initial_workers=1`)).text,
      cause,
      name,
    )
  }
})
