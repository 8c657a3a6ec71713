// The tokens that the decoder starts from, which tell it the language and the task.

import { badRequest } from '../../src/base/core/errors.js'
import { findLanguage } from './languages.js'
import type { GenerationConfig } from './model-config.js'
import type { Options } from './options.js'

/** The tokens after the first. An undefined one is the language, which is still to be detected. */
export function controlTokens(
  config: GenerationConfig,
  { language = config.language, task = config.task }: Options,
): (number | undefined)[] {
  const { lang_to_id: languages, task_to_id: tasks = {} } = config
  if (config.is_multilingual === false) {
    if (language !== undefined) findLanguage(language, ['<|en|>'])
    if (task === 'translate')
      throw badRequest('The model knows only English, so it cannot translate.')
  } else if ((language ?? task) !== undefined) {
    const token = language && findLanguage(language, Object.keys(languages ?? {}))
    const taskId = tasks[task ?? 'transcribe']
    if (taskId !== undefined && languages !== undefined) return [languages[token ?? ''], taskId]
    throw badRequest(
      `"language" and "task" need lang_to_id and task_to_id, which the model's generation_config.json lacks. Leave them out.`,
    )
  }
  const [first, ...rest] = config.forced
  const isDetected = first === undefined && languages !== undefined
  const fixed = [first, ...rest].filter((id) => id !== undefined && id !== config.noTimestamps)
  return isDetected ? [undefined, ...fixed] : fixed
}

/** `logits` are those of the first token. */
export function detectLanguage(config: GenerationConfig, logits: Float32Array): number {
  const ids = Object.values(config.lang_to_id ?? {})
  return ids.reduce((best, id) => ((logits[id] as number) > (logits[best] as number) ? id : best))
}
