// A transcript as transformers' pipeline gives it, or in one of OpenAI's formats.

import { deflateSync } from 'node:zlib'
import type { Options } from './options.js'
import type { Segment, Transcript } from './whisper.js'

export function needsTimestamps({ response_format }: Options): boolean {
  return response_format !== undefined && !['json', 'text'].includes(response_format)
}

export function responseFor(transcript: Transcript, options: Options): object | string {
  const { segments } = transcript
  const text = segments.map((it) => it.text).join('')
  switch (options.response_format) {
    case undefined: {
      const chunks = segments.map(({ start, end, text }) => ({ timestamp: [start, end], text }))
      return options.return_timestamps ? { text, chunks } : { text }
    }
    case 'json':
      return { text: text.trim() }
    case 'text':
      return `${text.trim()}\n`
    case 'srt':
      return segments.map((it, at) => `${at + 1}\n${cueOf(it, ',')}`).join('')
    case 'vtt':
      return `WEBVTT\n\n${segments.map((it) => cueOf(asMarkup(it), '.')).join('')}`
    case 'verbose_json':
      return {
        task: options.task ?? 'transcribe',
        language: transcript.language,
        duration: transcript.seconds,
        text: text.trim(),
        segments: segments.map(({ window, ...segment }, id) => ({
          id,
          seek: window.seek,
          ...segment,
          temperature: options.temperature ?? 0,
          avg_logprob: window.meanLogProbability,
          compression_ratio: Buffer.byteLength(window.text) / deflateSync(window.text).length,
          no_speech_prob: window.noSpeechProbability,
        })),
      }
  }
}

/** A blank line or an arrow in the text would end the cue. */
function cueOf({ start, end, text }: Segment, decimalMark: string): string {
  const times = [start, end].map((seconds) => {
    const hours = String(Math.floor(seconds / 3600)).padStart(2, '0')
    const rest = new Date(Math.round(seconds * 1000)).toISOString().slice(13, 23)
    return hours + rest.replace('.', decimalMark)
  })
  return `${times.join(' --> ')}\n${text
    .trim()
    .replace(/\s+/g, ' ')
    .replace(/-{2,}>/g, '->')}\n\n`
}

function asMarkup(segment: Segment): Segment {
  return { ...segment, text: segment.text.replaceAll('&', '&amp;').replaceAll('<', '&lt;') }
}
