// Whisper against transformers' pipeline, and through OpenAI's clients.
import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { decodeAudio } from '../../dist/handlers/shared/audio/decode.js'
import { FeatureExtractor } from '../../dist/handlers/transcription/features.js'
import { largestDifference } from '../handlers/support/serve-models.js'
import { wav } from '../handlers/support/sounds.js'
import { oneWorker, serve } from '../support/cli.js'
import { tempFolder } from '../support/files.js'
import { keyFlags, withInferenceKey } from './support/clients.js'
import { callOpenAi, languages } from './support/openai.js'
import { debianPackages } from './support/programs.js'
import { runReferences } from './support/python.js'

// CMU Sphinx's test data: LibriVox's reading of Sense and Sensibility, and the names of playing cards.
const data = join(
  await debianPackages(['pocketsphinx-testdata']),
  'usr/share/pocketsphinx/test/data',
)
const recordings = await Promise.all(
  ['librivox', 'cards']
    .flatMap((folder) =>
      readdirSync(join(data, folder))
        .sort()
        .map((name) => join(data, folder, name)),
    )
    .filter((path) => path.endsWith('.wav'))
    .map((path) => decodeAudio(readFileSync(path), { sampleRate: 16000 })),
)
const sounds = {
  'short.wav': wav(recordings[1]),
  'long.wav': wav(recordings.flatMap((samples) => [...samples])),
}
const prompt = 'Mr. John Dashwood'
const cases = [
  { file: 'short.wav', parameters: {} },
  { file: 'short.wav', parameters: { generate_kwargs: { language: 'english', prompt } } },
  {
    file: 'short.wav',
    parameters: { generate_kwargs: { language: 'de', num_beams: 1, max_new_tokens: 12 } },
  },
  { file: 'long.wav', parameters: { return_timestamps: true } },
]
const model = 'whisper-tiny'
const [[{ folder, expected }], server] = await Promise.all([
  runReferences(t, [['transcription.py', { ...sounds, 'cases.json': cases }]]),
  serve(t, [`hf://openai/${model}`, ...oneWorker, ...keyFlags]),
])

t.test("the text and the timestamps are those of transformers' pipeline", async (t) => {
  t.ok(expected.results.at(-1).chunks.at(-1).timestamp[1] > 30, 'one sound takes two windows')
  for (const [at, { file, parameters }] of cases.entries()) {
    const request = { inputs: sounds[file].toString('base64'), parameters }
    const { body } = await server.predict(model, request, withInferenceKey)
    t.strictSame(body, expected.results[at], `${file} ${JSON.stringify(parameters)}`)
  }
})

t.test('so is a spectrogram of 128 bins, as the large models take', async (t) => {
  const extractor = new FeatureExtractor(tempFolder(t), 128)
  const spectrogram = await extractor.extract(recordings[1], async () => {})
  const some = spectrogram.windowAt(0).filter((_, at) => at % 7 === 0)
  const difference = largestDifference(some, expected.features)
  t.ok(difference < 1e-4, `they differ by ${difference}`)
})

for (const language of languages) {
  t.test(`OpenAI's ${language} client`, async (t) => {
    const create = (more, file = join(folder, 'short.wav')) => ({
      method: 'audio.transcriptions.create',
      argument: { model, ...more },
      file,
    })
    const outcomes = await callOpenAi(language, server, {
      plain: create({ model: `openai/${model}` }),
      text: create({ language: 'en', prompt, temperature: 0, response_format: 'text' }),
      verbose: create({ response_format: 'verbose_json', timestamp_granularities: ['segment'] }),
      words: create({ response_format: 'verbose_json', timestamp_granularities: ['word'] }),
      large: create({}, join(tempFolder(t, { 'large.wav': Buffer.alloc(7e6) }), 'large.wav')),
    })
    const [plain, prompted] = expected.results.map(({ text }) => text.trim())
    t.strictSame(outcomes.plain.result, { text: plain })
    t.equal(outcomes.text.result, `${prompted}\n`)
    t.match(outcomes.verbose.result, {
      language: 'english',
      duration: 2.99,
      segments: [{ start: 0, text: /young man/ }],
    })
    t.match(outcomes.words.error, { status: 400, message: /timestamp_granularities/ })
    t.match(outcomes.large.error, { status: 413, message: /--set max_request_size=/ })
  })
}
