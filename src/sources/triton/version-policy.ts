import { fieldError, type TextMessage } from '../../formats/text-message.js'
import { listNames } from '../onnx-choice.js'

/** Those of the `present` versions that `version_policy` asks for. Both have the highest first. */
export function chooseVersions(config: TextMessage, present: readonly string[]): string[] {
  const field = config.one('version_policy')
  const policy = config.message('version_policy')
  if (field === undefined || policy === undefined) return present.slice(0, 1)
  const [all, latest, specific] = ['all', 'latest', 'specific'].map((key) => policy.message(key))
  if ([all, latest, specific].filter(Boolean).length > 1) {
    throw fieldError(field, 'has several policies', 'Keep one of all, latest and specific.')
  }
  if (all !== undefined) return [...present]
  if (specific === undefined) return present.slice(0, latest?.integer('num_versions') || 1)

  const wanted = specific.integers('versions').map(String)
  const missing = wanted.find((version) => !present.includes(version))
  if (wanted.length > 0 && missing === undefined) return present.filter((it) => wanted.includes(it))
  throw fieldError(
    field,
    missing === undefined ? 'names no version' : `names version ${missing}, which has no folder`,
    `Choose among ${listNames(present)}, as in specific { versions: [${present[0]}] }.`,
  )
}
