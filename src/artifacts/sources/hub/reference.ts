import { unescape as percentDecode } from 'node:querystring'
import { ServeError } from '../../../base/core/errors.js'
import { redactUrl } from '../../../base/formats/redact.js'
import { confine } from '../../archive/paths.js'

export interface HubReference {
  /** `ORG/NAME`, or `NAME` for the hub's oldest models. */
  readonly repo: string
  readonly revision: string
  /** The ONNX file that the user chose, as a path in the repository. */
  readonly file: string | undefined
}

export const repoPattern = /^(\w[\w.-]*\/)?\w[\w.-]*$/

/**
 * Reads `hf://[ORG/]NAME[@REVISION][/FILE.onnx]`. Before a file, a revision is one segment or
 * `refs/KIND/NAME`; any other slash in it is written `%2F`.
 */
export function parseHubReference(source: string): HubReference {
  const text = source.slice('hf://'.length).replace(/\/$/, '')
  const form = /\.onnx$/i.test(text)
    ? /^((?:[^/@]+\/)?[^/@]+)(?:@(refs\/[^/]+\/[^/]+|[^/]+))?(?:\/(.+))?$/
    : /^((?:[^/@]+\/)?[^/@]+)(?:@(.+))?$/
  const [, repo = '', revision = 'main', file] = form.exec(text) ?? []
  const reference = { repo, revision: percentDecode(revision), file: file && percentDecode(file) }
  const isClean = (path: string | undefined) => path === undefined || confine(path) === path
  const isValid = repoPattern.test(repo) && isClean(reference.revision) && isClean(reference.file)
  if (isValid && !/[?#\p{Cs}]/u.test(text)) return reference
  throw new ServeError(
    'MODEL_NOT_FOUND',
    `Model not found at: ${redactUrl(source)}`,
    'Write it as hf://ORG/NAME[@REVISION][/FILE.onnx], such as hf://Xenova/all-MiniLM-L6-v2.',
  )
}

/** `hf://gpt2/onnx/model.onnx` reads as a repository `gpt2/onnx`, but may mean a file of `gpt2`. */
export function withoutOrganization(reference: HubReference): HubReference | undefined {
  const { repo, revision, file } = reference
  const [name = '', folder] = repo.split('/')
  const path = [folder, file].filter(Boolean).join('/')
  const isAmbiguous = folder !== undefined && revision === 'main' && /\.onnx$/i.test(path)
  return isAmbiguous ? { repo: name, revision, file: path } : undefined
}
