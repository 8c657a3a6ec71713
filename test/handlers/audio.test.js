import t from 'tap'
import { decodeAudio } from '../../dist/handlers/shared/audio/decode.js'
import { checkClose } from './support/serve-models.js'
import { soundFile, tone, wav } from './support/sounds.js'

const decode = (bytes, options) => decodeAudio(bytes, { sampleRate: 16000, ...options })
/** A filter or a codec rings where the sound starts and stops. */
const middleOf = (samples) => [...samples].slice(400, -400)

async function checkTone(t, bytes, message, tolerance) {
  const samples = await decode(bytes)
  t.equal(samples.length, 4000, `${message}: its length`)
  checkClose(t, middleOf(samples), middleOf(tone(16000)), message, tolerance)
}

t.test('WAV', async (t) => {
  for (const options of [
    { bits: 8 },
    { bits: 16 },
    { bits: 24 },
    { bits: 32 },
    { bits: 32, isFloat: true },
    { bits: 64, isFloat: true },
    { bits: 24, isExtensible: true },
    { bits: 32, isFloat: true, isExtensible: true },
    { bits: 16, statedSize: 0 },
    { bits: 16, statedSize: 0xffffffff },
  ]) {
    const tolerance = Math.max(2 ** -options.bits, 1e-7)
    await checkTone(t, wav(tone(16000), options), JSON.stringify(options), tolerance)
  }
  const onlyLast = tone(16000).flatMap((value) => [0, value, 2 * value])
  await checkTone(t, wav(onlyLast, { channels: 3 }), 'the mean of the channels', 1e-4)
})

t.test('compressed formats', async (t) => {
  const tolerances = {
    'tone.flac': 1e-4,
    'tone.oga': 1e-4,
    'tone.mp3': 0.03,
    'tone.ogg': 0.03,
    'tone.opus': 0.03,
    'tone-alaw.wav': 0.02,
    'tone-mulaw.wav': 0.02,
  }
  for (const [name, tolerance] of Object.entries(tolerances))
    await checkTone(t, soundFile(name), name, tolerance)
  const tag = Buffer.from('ID3\x04\0\0\0\0\x01\0'.padEnd(138, 'x'))
  await checkTone(t, Buffer.concat([tag, soundFile('tone.flac')]), 'after an ID3 tag', 1e-4)
  const chained = await decode(Buffer.concat([soundFile('tone.ogg'), soundFile('tone.opus')]))
  checkClose(t, middleOf(chained.slice(4000)), middleOf(tone(16000)), 'a chained track', 0.03)
})

t.test('resampling', async (t) => {
  const at = (sampleRate, more) =>
    decode(wav(tone(sampleRate, { seconds: 2, ...more }), { sampleRate, bits: 32, isFloat: true }))
  const expected = middleOf(tone(16000, { seconds: 2 }))
  for (const rate of [8000, 11025, 22050, 44100, 44101, 48000, 192000])
    checkClose(t, middleOf(await at(rate)), expected, `from ${rate} Hz`, 1e-4)
  const aliased = middleOf(await at(48000, { hertz: 10000 }))
  checkClose(t, aliased, expected.fill(0), 'a tone above the new band is removed', 1e-4)
})

t.test('what cannot be used is rejected, with the cause', async (t) => {
  const flac = soundFile('tone.flac')
  const cases = [
    [Buffer.from('a text'), /Expected the bytes of a WAV, FLAC, MP3 or Ogg file/],
    [Buffer.from('\0\0\0\x20ftypM4A '), /M4A format cannot be read. Convert it/],
    [wav([]), /WAV file holds no sound/],
    [wav([0, 0]).subarray(0, 40), /WAV file is damaged: it has no data chunk/],
    [wav([0, 0], { tag: 17 }), /WAV file of format 17/],
    [wav([0, 0], { sampleRate: 1 }), /sample rate of 1 Hz/],
    [wav([Number.NaN], { bits: 32, isFloat: true }), /not finite/],
    [wav(new Array(33).fill(0), { channels: 33 }), /33 channels/],
    [flac.subarray(0, -10), /FLAC file is damaged: a frame is cut short/],
    [flac.map((byte, at) => (at === 600 ? ~byte : byte)), /fails its checksum/],
    [soundFile('tone.opus').map((byte, at) => (at === 600 ? ~byte : byte)), /Ogg .* its checksum/],
    [Buffer.concat([soundFile('tone.mp3'), Buffer.alloc(2 ** 22)]), /much of it is not sound/],
  ]
  for (const [bytes, message] of cases) await t.rejects(decode(bytes), { message, statusCode: 400 })
})

t.test('a long sound is rejected before any of it is decoded', async (t) => {
  const onProgress = () => t.fail('a block was decoded')
  await t.rejects(decode(soundFile('two-hours.flac'), { onProgress }), /limit of 3600 s/)
  for (const name of ['tone-alaw.wav', 'tone.mp3', 'tone.ogg', 'tone.opus'])
    await t.rejects(
      decode(soundFile(name), { maxSeconds: 0.2, onProgress }),
      /limit of 0.2 s/,
      name,
    )
})

t.test("a caller's error stops the decoding, and is not taken for damage", async (t) => {
  const onProgress = () => Promise.reject(new Error('Enough.'))
  await t.rejects(decode(soundFile('tone.mp3'), { onProgress }), { message: /^Enough\.$/ })
})

t.test('a changed or cut file gives samples or a 400', async (t) => {
  // The libraries also print what they skip.
  t.capture(console, 'error')
  for (const name of ['tone.flac', 'tone.oga', 'tone.mp3', 'tone.ogg', 'tone.opus']) {
    const file = soundFile(name)
    const faults = []
    for (let at = 1; at < file.length; at += Math.ceil(at / 3)) {
      for (const bytes of [file.subarray(0, at), file.map((it, i) => (i === at ? ~it : it))])
        await decode(bytes).catch((error) => error.statusCode === 400 || faults.push([at, error]))
    }
    t.strictSame(faults, [], name)
  }
})
