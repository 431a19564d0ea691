"""A small shop on FastAPI, SQLAlchemy and PostgreSQL, written as their tutorials do and left at their defaults.

Run as a script, it fills the database and writes users.csv. Serve it with `uvicorn shop:app`.
"""

import os
import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import bcrypt
import jwt
from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import OAuth2PasswordBearer, OAuth2PasswordRequestForm
from pydantic import BaseModel, ConfigDict
from sqlalchemy import ForeignKey, create_engine, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

KEY = "a key that signs only this benchmark's tokens"
PASSWORD = "benchmark"
USERS, ITEMS_EACH = 200, 50

engine = create_engine(os.environ["DATABASE_URL"])
app = FastAPI()


class Table(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)


class User(Table):
    __tablename__ = "users"
    name: Mapped[str] = mapped_column(unique=True)
    password_hash: Mapped[bytes]


class Item(Table):
    __tablename__ = "items"
    owner: Mapped[int] = mapped_column(ForeignKey("users.id"), index=True)
    title: Mapped[str]
    description: Mapped[str]


class Export(Table):
    __tablename__ = "exports"
    owner: Mapped[int] = mapped_column(ForeignKey("users.id"), index=True)
    item: Mapped[int]
    done_at: Mapped[float]


class ItemView(BaseModel):
    model_config = ConfigDict(from_attributes=True)
    id: int
    title: str
    description: str


class ExportOrder(BaseModel):
    item: int


def open_session() -> Iterator[Session]:
    with Session(engine, expire_on_commit=False) as session:
        yield session


def signed_in(token: Annotated[str, Depends(OAuth2PasswordBearer("/token"))]) -> int:
    try:
        return int(jwt.decode(token, KEY, ["HS256"])["sub"])
    except jwt.PyJWTError as error:
        raise HTTPException(401) from error


Database = Annotated[Session, Depends(open_session)]
Caller = Annotated[int, Depends(signed_in)]


def token_for(user: int) -> str:
    return jwt.encode({"sub": str(user), "exp": time.time() + 24 * 3600}, KEY)


def export_of(caller: int, number: int, database: Session) -> Export:
    export = database.get(Export, number)
    if export is None or export.owner != caller:
        raise HTTPException(404)
    return export


@app.post("/token")
def log_in(form: Annotated[OAuth2PasswordRequestForm, Depends()], database: Database) -> dict[str, str]:
    user = database.scalar(select(User).where(User.name == form.username))
    if user is None or not bcrypt.checkpw(form.password.encode(), user.password_hash):
        raise HTTPException(401)
    return {"access_token": token_for(user.id), "token_type": "bearer"}


@app.get("/items", response_model=list[ItemView])
def list_items(caller: Caller, database: Database, limit: int = 20) -> object:
    return database.scalars(select(Item).where(Item.owner == caller).order_by(Item.id).limit(limit)).all()


@app.get("/items/{number}", response_model=ItemView)
def show_item(number: int, caller: Caller, database: Database) -> object:
    item = database.get(Item, number)
    if item is None or item.owner != caller:
        raise HTTPException(404)
    return item


@app.post("/exports", status_code=202)
def order_export(order: ExportOrder, caller: Caller, database: Database) -> dict[str, int]:
    export = Export(owner=caller, item=order.item, done_at=time.time() + random.uniform(0.3, 2.5))
    database.add(export)
    database.commit()
    return {"id": export.id}


@app.get("/exports/{number}")
def show_export(number: int, caller: Caller, database: Database) -> dict[str, bool]:
    return {"done": time.time() >= export_of(caller, number, database).done_at}


@app.delete("/exports/{number}", status_code=204)
def delete_export(number: int, caller: Caller, database: Database) -> None:
    database.delete(export_of(caller, number, database))
    database.commit()


def fill() -> None:
    Table.metadata.drop_all(engine)
    Table.metadata.create_all(engine)
    users, password_hash = range(1, USERS + 1), bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(10))
    with Session(engine) as database:
        database.add_all(User(id=user, name=f"user{user}", password_hash=password_hash) for user in users)
        database.commit()
        for user in users:
            titles = (f"item {number} of user {user}" for number in range(ITEMS_EACH))
            database.add_all(Item(owner=user, title=title, description=f"This is {title}. " * 7) for title in titles)
        database.commit()
    rows = "".join(f"user{user},{PASSWORD},{token_for(user)}\n" for user in users)
    Path("users.csv").write_text("name,password,token\n" + rows)


if __name__ == "__main__":
    fill()
