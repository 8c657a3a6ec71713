import type { HandlerDescription } from '../../src/base/core/handler-description.js'
import { sampleAudio } from '../shared/samples.js'

export default {
  tasks: ['automatic-speech-recognition'],
  architectures: '^WhisperForConditionalGeneration$',
  exportTask: 'automatic-speech-recognition-with-past',
  input: 'audio',
  output: 'json',
  openAiRoute: 'transcriptions',
  sample: sampleAudio,
} satisfies HandlerDescription
