import { useState } from 'preact/hooks'
import type { WorkerRange } from '../api/answers.js'
import { manage, path } from '../api/client.js'
import { refresh } from '../live/use-poll.js'
import { ActionForm, useAction } from '../parts/action.js'
import { NumberField } from '../parts/fields.js'

interface ScaleProps {
  /** Of a model or a workflow. */
  readonly route: string
  readonly version?: string
  readonly range: WorkerRange
}

export function ScaleForm({ route, version, range }: ScaleProps) {
  const action = useAction()
  // The fields follow the server until one is edited.
  const [draft, setDraft] = useState<{ min: string; max: string } | undefined>(undefined)
  const { min, max } = draft ?? { min: String(range.minWorkers), max: String(range.maxWorkers) }

  async function scale(): Promise<string> {
    const query = path`?synchronous=true&min_worker=${Number(min)}&max_worker=${Number(max)}`
    const ofVersion = version === undefined ? '' : path`&model_version=${version}`
    const { status } = await manage<{ status: string }>('PUT', route + query + ofVersion)
    await refresh()
    setDraft((latest) => (latest === draft ? undefined : latest))
    return status
  }

  return (
    <ActionForm action={action} verb="Scale" work={scale}>
      <NumberField label="Min workers" value={min} onChange={(it) => setDraft({ min: it, max })} />
      <NumberField label="Max workers" value={max} onChange={(it) => setDraft({ min, max: it })} />
    </ActionForm>
  )
}
