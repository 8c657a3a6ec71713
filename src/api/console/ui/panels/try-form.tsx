import { useEffect, useMemo, useState } from 'preact/hooks'
import type { Version } from '../api/answers.js'
import { ApiError, path, saveKey, send } from '../api/client.js'
import { formatBytes, formatMs, formatNumber } from '../format.js'
import { ActionForm, ChoiceField, KeyField, useAction } from '../parts/fields.js'
import { indentJson } from './indent-json.js'

const kinds = ['Text', 'JSON', 'Image'] as const
type Kind = (typeof kinds)[number]
const kindByInput = { text: 'Text', tensors: 'JSON', image: 'Image' } as const

interface TryProps {
  readonly route: string
  /** None for a workflow. */
  readonly versions?: readonly Version[]
}

export function TryForm({ route, versions = [] }: TryProps) {
  const action = useAction()
  const [kind, setKind] = useState<Kind>(kindByInput[versions[0]?.handlerInput ?? 'text'])
  const [text, setText] = useState('')
  const [file, setFile] = useState<File | undefined>(undefined)
  const [chosen, setChosen] = useState('')
  /** Undefined unless the server has asked for one. */
  const [key, setKey] = useState<string | undefined>(undefined)
  const [answer, setAnswer] = useState<Answer | undefined>(undefined)
  // The server drops work that nobody waits for.
  const leaving = useMemo(() => new AbortController(), [])
  useEffect(() => () => leaving.abort(), [])
  const version = versions.find(({ modelVersion }) => modelVersion === chosen)

  async function predict(): Promise<string> {
    if (key !== undefined) saveKey('inference', key)
    setAnswer(undefined)
    const type = kind === 'JSON' ? 'application/json' : 'text/plain; charset=utf-8'
    const body = kind === 'Image' ? file : new Blob([text], { type })
    const startedAt = performance.now()
    const target = `/inference${route}${version ? path`/${chosen}` : ''}`
    const init = { method: 'POST', body, signal: leaving.signal }
    const response = await send('inference', target, init).catch((error: unknown) => {
      const wantsKey = error instanceof ApiError && error.wantsKey
      setKey(wantsKey ? '' : undefined)
      if (!wantsKey || key !== undefined) throw error
      throw new ApiError('Predictions need the inference key.', 'Enter it, and send again.')
    })
    setKey(undefined)
    setAnswer(await readAnswer(response))
    const answerer = response.headers.get('x-model-version')
    const from = answerer === null ? '' : ` from version ${answerer}`
    return `${response.status}${from} in ${formatMs(performance.now() - startedAt)}`
  }

  return (
    <>
      <ActionForm action={action} verb="Send" work={predict}>
        <fieldset class="segments" aria-label="Kind of input">
          {kinds.map((it) => (
            <label key={it}>
              <input type="radio" name="kind" checked={it === kind} onChange={() => setKind(it)} />
              {it}
            </label>
          ))}
        </fieldset>
        <label class="whole" hidden={kind === 'Image'}>
          <span>Input</span>
          <textarea
            rows={4}
            spellcheck={false}
            placeholder={kind === 'JSON' ? tensorHint(version ?? versions[0]) : undefined}
            value={text}
            onInput={(event) => setText(event.currentTarget.value)}
          />
        </label>
        <div class="whole upload" hidden={kind !== 'Image'}>
          <label>
            <span>File</span>
            <input
              type="file"
              required={kind === 'Image'}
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
      {answer && <AnswerView answer={answer} />}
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
const mostShownChars = 100_000

export interface Answer {
  readonly blob: Blob
  /** Undefined unless it is UTF-8. */
  readonly text: string | undefined
}

async function readAnswer(response: Response): Promise<Answer> {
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

function AnswerView({ answer: { blob, text } }: { answer: Answer }) {
  if (pictureTypes.test(blob.type)) return <Picture blob={blob} label="The answer" />
  if (text === '') return <p class="muted">The answer is empty.</p>
  if (text === undefined)
    return <p class="muted">The answer is {formatBytes(blob.size)} that are not text.</p>
  const shown = text.slice(0, mostShownChars)
  return (
    <>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: a keyboard must be able to scroll it */}
      <section class="answer" aria-label="Answer" tabIndex={0}>
        <pre>{/[/+]json\b/.test(blob.type) ? indentJson(shown) : shown}</pre>
      </section>
      {text.length > mostShownChars && (
        <p class="muted">These are its first {formatNumber(mostShownChars)} characters.</p>
      )}
    </>
  )
}
