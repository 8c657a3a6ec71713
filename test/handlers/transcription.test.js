import t from 'tap'
import { anyPorts, call, oneWorker, runCli, serve, set } from '../support/cli.js'
import { modelFolder, tempFolder } from '../support/files.js'
import { affine } from '../support/graphs.js'
import { workflowFolder } from '../support/workflows.js'
import { asCurl, form, typed } from './support/serve-models.js'
import { soundFile, tone, wav } from './support/sounds.js'
import { whisperFiles } from './support/speech-models.js'

const inFolder = (name, files) => Object.entries(files).map(([path, it]) => [`${name}/${path}`, it])
const models = {
  whisper: whisperFiles(),
  merged: whisperFiles({ layout: 'merged' }),
  split: whisperFiles({ layout: 'split', mels: 128 }),
  english: whisperFiles({
    generation: { is_multilingual: false, lang_to_id: null, forced_decoder_ids: [[1, 12]] },
  }),
  tuned: {
    ...whisperFiles({
      generation: { begin_suppress_tokens: [1], suppress_tokens: [2], logprob_threshold: -1 },
    }),
    'model-config.yaml': 'handler: {language: english, max_seconds: 1}',
  },
}
const files = {
  ...Object.fromEntries(Object.entries(models).flatMap(([name, it]) => inFolder(name, it))),
  ...modelFolder('numbers', { onnx: affine() }),
  ...workflowFolder(
    'flow',
    'models: {hear: {model: whisper}}\ndag: {pre: [hear]}',
    `export const pre = ({ bytes }) => ({ inputs: bytes, parameters: { task: 'translate', other: 1 } })`,
  ),
}
const args = [
  ...Object.keys(models),
  'numbers',
  ...oneWorker,
  ...set('max_request_size=200000', 'load_workflows=flow'),
]
const server = await serve(t, args, { files })

const short = wav(tone(16000))
const long = wav(tone(16000, { seconds: 1.5 }))
const ask = (parameters, { model = 'whisper', sound = short } = {}) =>
  server.predict(model, { inputs: sound.toString('base64'), parameters })
const textFor = async (...request) => (await ask(...request)).body.text
const openAi = (fields, sound = long) =>
  call(`${server.inference}/v1/audio/transcriptions`, {
    method: 'POST',
    body: form({ file: new Blob([sound]), model: 'whisper', ...fields }),
  })

t.test('a sound may be the body, a file in a form, or base64', async (t) => {
  for (const [way, body, init] of [
    ['bytes', short],
    ['as curl sends them', short, asCurl],
    ['with a type', soundFile('tone.mp3'), typed('audio/mpeg')],
    ['a form', form({ file: new Blob([soundFile('tone.opus')]) })],
    ['JSON', { inputs: soundFile('tone.flac').toString('base64') }],
    ['a data URL', `data:audio/ogg;base64,${soundFile('tone.ogg').toString('base64')}`],
  ])
    t.strictSame((await server.predict('whisper', body, init)).body, { text: ' bad day' }, way)
  const inputs = [
    { name: 'input', datatype: 'BYTES', shape: [1], data: [short.toString('base64')] },
  ]
  const url = `${server.inference}/v2/models/whisper/infer`
  t.match((await call(url, { method: 'POST', body: { inputs } })).text, /bad day/, 'Open Inference')
})

t.test('each layout of graphs gives the same, with beams and without', async (t) => {
  for (const model of ['whisper', 'merged', 'split', 'english']) {
    t.equal(await textFor({}, { model }), ' bad day', model)
    t.equal(await textFor({ num_beams: 1 }, { model }), ' good film', `${model}, greedily`)
  }
})

t.test('parameters', async (t) => {
  t.equal(await textFor({ generate_kwargs: { task: 'translate' } }), ' good film')
  t.equal(await textFor({ generation_parameters: { max_new_tokens: 1 } }), ' good')
  t.equal(await textFor({ prompt: 'film '.repeat(100) }), ' good day', 'a prompt, cut to fit')
  const fields = form({ file: new Blob([short]), task: 'translate' })
  t.equal((await server.predict('whisper', fields)).body.text, ' good film')
  t.equal((await server.predict('whisper?task=translate', short)).body.text, ' good film')
  t.equal((await server.predict('whisper?language=klingon', short)).status, 400)
  t.equal((await server.run('flow', short)).body.text, ' good film', "a parent's")
  const drawn = await Promise.all(Array.from({ length: 40 }, () => textFor({ temperature: 1 })))
  t.ok(new Set(drawn).size > 1, 'a temperature samples')
})

t.test('each window of a long sound starts where the last whole segment ended', async (t) => {
  const text = ' bad day'
  const chunks = [0, 0.6, 1.2].map((start, at) => ({
    timestamp: [start, [0.6, 1.2, 1.8][at]],
    text,
  }))
  t.strictSame((await ask({}, { sound: long })).body, { text: text.repeat(3) })
  const { body } = await ask({ return_timestamps: true }, { sound: long })
  t.strictSame(body, { text: text.repeat(3), chunks })
})

t.test("the model's files and settings apply", async (t) => {
  t.equal(await textFor({}, { model: 'tuned' }), ' good day', 'suppressed tokens')
  t.ok(await server.logged(/not applied: logprob_threshold: -1/))
  const languageOf = async (fields, sound) =>
    (await openAi({ response_format: 'verbose_json', ...fields }, sound)).body.language
  t.equal(await languageOf({}, short), 'german', 'the language is detected')
  t.equal(await languageOf({}, wav([0, 0])), 'english')
  t.equal(await languageOf({ language: 'en-GB' }, short), 'english', 'or given')
  t.equal(await languageOf({ model: 'tuned' }, short), 'english', 'or set')
  t.equal(await languageOf({ model: 'english', language: 'en' }, short), 'english')
})

t.test('what cannot be applied is rejected by name', async (t) => {
  for (const [pending, message] of [
    [ask({ chunk_length_s: 30 }), /unknown key, "chunk_length_s"/],
    [ask({ generate_kwargs: { top_p: 0.5 } }), /"generate_kwargs" has an unknown key, "top_p"/],
    [ask({ return_timestamps: 'word' }), /return_timestamps must be true or false/],
    [ask({ language: 'Klingon' }), /no language "Klingon". It has de, en/],
    [ask({ language: 'de', generate_kwargs: { language: 'en' } }), /"language" twice/],
    [ask({ language: 'de' }, { model: 'english' }), /no language "de"/],
    [ask({ task: 'translate' }, { model: 'english' }), /only English/],
    [ask({ prompt: '<|de|>' }), /own token <\|de\|>/],
    [ask({}, { model: 'tuned', sound: long }), /limit of 1 s.*"max_seconds"/],
    [server.predict('whisper', { inputs: 'speech.wav' }), /Expected a WAV, FLAC, MP3 or Ogg file/],
    [server.predict('whisper', { inputs: ['a', 'b'] }), /not a list/],
  ])
    t.match(await pending, { status: 400, body: { message } }, message.source)
})

t.test("OpenAI's formats", async (t) => {
  const text = 'bad day bad day bad day'
  const as = async (response_format) => (await openAi({ response_format })).body
  t.strictSame((await openAi({})).body, { text })
  t.strictSame(await as(''), { text })
  t.equal(await as('text'), `${text}\n`)
  t.match(await as('srt'), /^1\n00:00:00,000 --> 00:00:00,600\nbad day\n\n2\n00:00:00,600 --> /)
  t.match(await as('vtt'), /^WEBVTT\n\n00:00:00\.000 --> 00:00:00\.600\nbad day\n\n00:/)
  const { segments, ...whole } = await as('verbose_json')
  t.strictSame(whole, { task: 'transcribe', language: 'german', duration: 1.5, text })
  t.hasStrict(segments[1], { id: 1, seek: 60, start: 0.6, end: 1.2, text: ' bad day' })
  const logProbability = Math.log(0.4) - 5 - 2 * Math.log1p(Math.exp(-5))
  t.ok(Math.abs(segments[1].avg_logprob - logProbability / 6) < 1e-4, 'the mean over six tokens')
})

t.test("OpenAI's route rejects in OpenAI's way", async (t) => {
  const post = (body) =>
    call(`${server.inference}/v1/audio/transcriptions`, { method: 'POST', body })
  for (const [pending, status, message] of [
    [openAi({ model: 'absent' }), 404, /absent/],
    [openAi({ model: 'numbers' }), 400, /takes no audio/],
    [openAi({ response_format: 'diarized_json' }), 400, /response_format must be one of/],
    [openAi({ stream: 'true' }), 400, /stream must be/],
    [openAi({ 'timestamp_granularities[]': 'word' }), 400, /timestamp_granularities/],
    [openAi({ 'include[]': 'logprobs' }), 400, /include\[\]/],
    [openAi({}, Buffer.alloc(200000)), 413, /--set max_request_size=/],
    [post(form({ model: 'whisper' })), 400, /no "file"/],
    [post({ model: 'whisper' }), 400, /must be multipart/],
  ])
    t.match(await pending, { status, body: { error: { message } } }, message.source)
})

t.test('a model that cannot be served fails to load, with the cause', async (t) => {
  for (const [changed, message] of [
    [
      whisperFiles({ config: { model_type: 'wav2vec2' } }),
      /only Whisper models, and this one is wav2vec2/,
    ],
    [{ ...whisperFiles(), 'preprocessor_config.json': { feature_size: 128 } }, /128 mel bins/],
  ]) {
    const cwd = tempFolder(t, Object.fromEntries(inFolder('model', changed)))
    t.match(await runCli(['serve', 'model', ...anyPorts], { cwd }), { code: 1, stderr: message })
  }
})
