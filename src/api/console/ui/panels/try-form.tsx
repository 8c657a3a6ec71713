// Sends one prediction, and shows its response.

import { useEffect, useMemo, useState } from 'preact/hooks'
import { parseJsonOr } from '../../../../base/core/collections.js'
import { ApiError, path, saveKey, send, type Version } from '../api.js'
import { ActionForm, ChoiceField, KeyField } from '../components/forms.js'
import { formatBytes, formatMs, formatNumber } from '../format.js'

const kinds = ['Text', 'JSON', 'Image', 'Sound'] as const
type Kind = (typeof kinds)[number]
const kindByInput = { text: 'Text', tensors: 'JSON', image: 'Image', audio: 'Sound' } as const

interface TryProps {
  readonly route: string
  /** None for a workflow. */
  readonly versions?: readonly Version[]
}

export function TryForm({ route, versions = [] }: TryProps) {
  const [kind, setKind] = useState<Kind>(kindByInput[versions[0]?.handlerInput ?? 'text'])
  const [text, setText] = useState('')
  const [file, setFile] = useState<File | undefined>(undefined)
  const [chosen, setChosen] = useState('')
  /** Undefined unless the server has asked for one. */
  const [key, setKey] = useState<string | undefined>(undefined)
  const [result, setResult] = useState<Result | undefined>(undefined)
  // The server drops work that nobody waits for.
  const leaving = useMemo(() => new AbortController(), [])
  useEffect(() => () => leaving.abort(), [])
  const isFile = kind === 'Image' || kind === 'Sound'
  const version = versions.find(({ modelVersion }) => modelVersion === chosen)

  async function predict(): Promise<string> {
    if (key !== undefined) saveKey('inference', key)
    setResult(undefined)
    const type = kind === 'JSON' ? 'application/json' : 'text/plain; charset=utf-8'
    const body = isFile ? file : new Blob([text], { type })
    const startedAt = performance.now()
    const target = `/inference${route}${version ? path`/${chosen}` : ''}`
    const init = { method: 'POST', body, signal: leaving.signal }
    const response = await send('inference', target, init).catch((error: unknown) => {
      const wantsKey = error instanceof ApiError && error.code === 'INVALID_KEY'
      setKey(wantsKey ? '' : undefined)
      if (!wantsKey || key !== undefined) throw error
      throw new ApiError('Predictions need the inference key.', 'Enter it, and send again.')
    })
    setKey(undefined)
    setResult(await readResult(response))
    const servedBy = response.headers.get('x-model-version')
    const from = servedBy === null ? '' : ` from version ${servedBy}`
    return `${response.status}${from} in ${formatMs(performance.now() - startedAt)}`
  }

  return (
    <>
      <ActionForm verb="Send" work={predict}>
        <fieldset class="segments" aria-label="Kind of input">
          {kinds.map((it) => (
            <label key={it}>
              <input type="radio" name="kind" checked={it === kind} onChange={() => setKind(it)} />
              {it}
            </label>
          ))}
        </fieldset>
        <label class="whole" hidden={isFile}>
          <span>Input</span>
          <textarea
            rows={4}
            spellcheck={false}
            placeholder={kind === 'JSON' ? tensorHint(version ?? versions[0]) : undefined}
            value={text}
            onInput={(event) => setText(event.currentTarget.value)}
          />
        </label>
        <div class="whole upload" hidden={!isFile}>
          <label>
            <span>File</span>
            <input
              type="file"
              required={isFile}
              onChange={(event) => setFile(event.currentTarget.files?.[0])}
            />
          </label>
          {file && <Picture blob={file} label="The input" />}
        </div>
        {versions.length > 1 && (
          <ChoiceField
            label="Send to"
            none="Any, by the weights"
            choices={versions.map(({ modelVersion }) => modelVersion)}
            value={version ? chosen : ''}
            onChange={setChosen}
          />
        )}
        {key !== undefined && <KeyField name="inference" value={key} onChange={setKey} />}
      </ActionForm>
      {result && <ResultView result={result} />}
    </>
  )
}

function tensorHint(version: Version | undefined): string | undefined {
  if (version?.handlerInput !== 'tensors' || version.inputs === undefined) return undefined
  const inputs = version.inputs.map((it) => `"${it.name}": ${it.type}[${it.shape.join(', ')}]`)
  return `{"inputs": {${inputs.join(', ')}}}`
}

/** SVG is left out, since it is a document and can hold a script. */
const pictureTypes = /^image\/(png|jpeg|gif|webp)\b/
const maxShownChars = 100_000

interface Result {
  readonly blob: Blob
  /** Undefined unless it is UTF-8. */
  readonly text: string | undefined
}

async function readResult(response: Response): Promise<Result> {
  const blob = await response.blob()
  try {
    return {
      blob,
      text: new TextDecoder('utf-8', { fatal: true }).decode(await blob.arrayBuffer()),
    }
  } catch {
    return { blob, text: undefined }
  }
}

function Picture({ blob, label }: { blob: Blob; label: string }) {
  const url = useMemo(() => pictureTypes.test(blob.type) && URL.createObjectURL(blob), [blob])
  useEffect(() => (url ? () => URL.revokeObjectURL(url) : undefined), [url])
  return url ? <img class="picture" src={url} alt={label} /> : null
}

function ResultView({ result: { blob, text } }: { result: Result }) {
  if (pictureTypes.test(blob.type)) return <Picture blob={blob} label="The response" />
  if (text === '') return <p class="muted">The response is empty.</p>
  if (text === undefined)
    return <p class="muted">The response is {formatBytes(blob.size)} that are not text.</p>
  const shown = text.slice(0, maxShownChars)
  return (
    <>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: a keyboard must be able to scroll it */}
      <section class="response" aria-label="Response" tabIndex={0}>
        <pre>{/[/+]json\b/.test(blob.type) ? indentJson(shown) : shown}</pre>
      </section>
      {text.length > maxShownChars && (
        <p class="muted">These are its first {formatNumber(maxShownChars)} characters.</p>
      )}
    </>
  )
}

/** A string, a list with nothing nested, an empty object, a mark, or a word. */
const tokens = /"(?:[^"\\]|\\.)*"|\[[^[\]{}"]*\]|\{\s*\}|[[\]{},:]|[^\s[\]{},:"]+/g
const maxIndent = 20

/** It moves only white space, since printing the parsed value would round an int64. */
function indentJson(text: string): string {
  if (parseJsonOr(text, undefined) === undefined) return text
  let depth = 0
  const newLine = (change: number): string => {
    depth += change
    return `\n${'  '.repeat(Math.min(depth, maxIndent))}`
  }
  const pieces = (text.match(tokens) ?? []).map((token) => {
    if (token === '{' || token === '[') return token + newLine(1)
    if (token === '}' || token === ']') return newLine(-1) + token
    if (token === ',') return token + newLine(0)
    if (token === ':') return ': '
    return token.startsWith('[') ? token.replace(/\s+/g, '').replaceAll(',', ', ') : token
  })
  return pieces.join('')
}
