import type { ComponentChildren } from 'preact'
import type { Polled } from '../polling.js'
import { Empty, Loaded, Page } from './layout.js'

export interface Column<Row> {
  readonly title: string
  /** A `figure` is set to the right. A `wide` cell has a line to itself on a narrow screen. */
  readonly kind?: 'figure' | 'wide' | 'action'
  cell(row: Row): ComponentChildren
}

export function numberColumn<Row>(title: string, cell: Column<Row>['cell']): Column<Row> {
  return { title, kind: 'figure', cell }
}

interface TableProps<Row> {
  readonly label: string
  readonly columns: readonly Column<Row>[]
  readonly rows: readonly Row[]
  /** The default is its position. */
  keyOf?(row: Row): string | number
}

interface ListPageProps<Row> extends Omit<TableProps<Row>, 'rows'> {
  readonly polled: Polled<readonly Row[]>
  /** How to get a first row. */
  readonly children: ComponentChildren
}

export function ListPage<Row>({ polled, children, ...table }: ListPageProps<Row>) {
  const empty = <Empty title={`No ${table.label.toLowerCase()} yet`}>{children}</Empty>
  return (
    <Page title={table.label}>
      <Loaded polled={polled}>
        {(rows) => (rows.length > 0 ? <Table {...table} rows={rows} /> : empty)}
      </Loaded>
    </Page>
  )
}

export function Table<Row>({ label, columns, rows, keyOf }: TableProps<Row>) {
  return (
    <div class="table" tabIndex={-1}>
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map(({ title, kind }) => (
              <th key={title} scope="col" class={kind}>
                <span>{title}</span>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, position) => (
            <tr key={keyOf?.(row) ?? position}>
              {columns.map(({ title, kind, cell }) => (
                <td key={title} class={kind} data-title={title}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  )
}
