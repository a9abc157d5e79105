create table orders(id integer primary key, customer text, item text, price real);
with recursive n(i) as (select 1 union all select i + 1 from n where i < 100000)
insert into orders select i, printf('customer %d', i * 7919 % 5000), printf('%08x', i * 2654435761 % 4294967296), i % 997 / 10.0 from n;
create index by_customer on orders(customer);
update orders set item = upper(item) || '-' || id where id % 3 = 0;
select count(distinct substr(item, 1, 4)), sum(length(replace(customer, ' ', '_') || price)) from orders;
select max(length(items)) from (select json_group_array(item) as items from orders group by customer);
